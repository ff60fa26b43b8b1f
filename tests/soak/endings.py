"""Relays that are killed or interrupted at a bad moment."""

import random
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, nullcontext

from tests.kit import Backend, Client, Gate, Relay, say, stores, summary, wait_until
from tests.kit.postgres import PROGRAMS, Postgres


def kills(folder, problems, rounds):
    moments, chance = Counter(), random.Random(1)
    with Backend() as backend, Relay(backend, folder) as relay:
        a, b = backend.login("a", used=88), backend.login("b", rejects="others")
        backend.on_turn = say(deltas=4, pace=0.005)
        for number in range(rounds):
            backend.requests.clear()
            backend.on_summary = summary(text := f"Summary number {number}.")
            with Client(relay, a, transport=("ws", "http")[number % 2]) as user:
                moment, faults = _kill_a_switch(relay, user, b, text, chance)
            moments[moment] += 1
            problems += [f"kill {number}, {moment}: {fault}" for fault in faults]
    yield f"{rounds} rounds: " + ", ".join(f"{n} {moment}" for moment, n in moments.most_common())


def _kill_a_switch(relay, user, b, text, chance):
    backend, db, faults = relay.backend, relay.home / "relay.db", []
    started = time.monotonic()
    assert user.run("Start").clean
    usual = time.monotonic() - started
    wait_until(lambda: stores.pending(db, user.thread_id), "a stored summary")

    # The write that consumes the handoff takes a moment only, so half the kills aim near it.
    near_the_end = chance.random() < 0.5
    killer = threading.Timer(chance.uniform(0, 0.012 if near_the_end else 2 * usual), relay.kill)

    def aim(event):
        if event["type"] == "response.output_text.done" and not killer.ident:
            killer.start()

    user.sign_in(b).on_event = aim
    if not near_the_end:
        killer.start()
    answered = user.resume("Go on").completed
    killer.join()
    user.on_event, asked = None, backend.find(kind="turn", account=b)

    relay.start()
    rows = len(stores.pending(db, user.thread_id)), len(stores.delivered(db, user.thread_id))
    if rows not in ((1, 0), (0, 1)):
        faults.append(f"the store holds (pending, delivered) = {rows}")
    if stores.sql(db, "PRAGMA integrity_check") != [("ok",)] or relay.log_lines("The store"):
        faults.append("the store did not open whole")
    if not user.sign_in(b).resume("And on").clean:
        faults.append("the turn after the restart failed")
    wait_until(lambda: not stores.pending(db, user.thread_id), "the handoff to be consumed")
    if len(stores.delivered(db, user.thread_id)) != 1:
        faults.append("not exactly one delivery is stored")
    for request in backend.find(kind="turn", account=b):
        if [text in block for block in request.blocks] != [True]:
            faults.append(f"a request had these blocks: {request.blocks}")

    if rows == (0, 1):
        return "after the write", faults
    if answered:
        return "between the answer and the write", faults
    return "during the request" if asked else "before the request", faults


def interrupts(folder, problems):
    """Ctrl-C with a summary in flight and a socket open."""
    with ExitStack() as stack:
        server = stack.enter_context(Postgres()) if PROGRAMS else None
        troubles = {"a working store": lambda db: nullcontext(), "a locked store": stores.locked}
        if server:
            troubles["a hanging PostgreSQL"] = lambda db: server.hanging()
        else:
            yield "PostgreSQL is not installed, so none that hangs was tried"
        for name, trouble in troubles.items():
            times = []
            for number in range(6):
                home = folder / f"{name} {number}"
                db = server.new_database() if "PostgreSQL" in name else home / "relay.db"
                times.append(interrupt(home, db, trouble, web=bool(number % 2)))
            yield f"Ctrl-C with {name}: at most {max(times):.2f} s in {len(times)} tries"
            if max(times) > 2:
                problems.append(f"Ctrl-C with {name} took {max(times):.2f} s")


def interrupt(folder, db, trouble, web=False):
    """The seconds from the signal to the exit."""
    with Backend() as backend, Relay(backend, folder, web=web, relay_db=db) as relay:
        backend.on_summary = gate = Gate()
        with trouble(db), Client(relay, backend.login("a", used=88)) as user:
            assert user.run("Start").clean
            gate.wait()
            started = time.monotonic()
            relay.process.send_signal(signal.SIGINT)
            assert relay.process.wait(30) == 0
            seconds = time.monotonic() - started
    assert "Traceback" not in relay.log, relay.log
    return seconds
