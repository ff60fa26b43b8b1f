"""Each function that a switch runs is made to raise, one after the other."""

import shutil
from pathlib import Path
from xml.sax.saxutils import escape

from tests.kit import Backend, Client, Relay, stores, summary, wait_until

SABOTEUR = Path(__file__).with_name("saboteur.py")
UNGUARDED = (
    # These are the guards, and the code that moves the bytes in mitmproxy's place.
    "journal.py",
    "hooks/wire.py",
    "hooks/requests.py:_Watch.__call__",
    "hooks/sockets.py:Sockets.is_model_socket",
    # A filter, which `logging` calls with no guard. It only reads options, each with a default.
    "hooks/lifecycle.py:_is_worth_a_line",
)


def exceptions(folder, problems, within=""):
    """`within` is the start of the paths to try, below the package."""
    for transport in ("ws", "http"):
        (here := folder / transport).mkdir(parents=True)
        (victim := here / "victim").write_text("")
        script = shutil.copy(SABOTEUR, here)
        with Backend() as backend, Relay(backend, here / "relay", script=script) as relay:
            a, b = backend.login("a", used=88), backend.login("b")
            ran = here / "ran"
            _switch(relay, a, b, transport, victim, "record")
            names = sorted(set(ran.read_text().split()))
            names = [n for n in names if n.startswith(within) and not n.startswith(UNGUARDED)]
            for name in names:
                try:
                    _switch(relay, a, b, transport, victim, name)
                except (AssertionError, TimeoutError) as error:
                    problems.append(f"{transport}, with a fault in {name}: {error}")
            raised = set((here / "raised").read_text().split())
        if not relay.log_lines("after a fault in the relay"):
            problems.append(f"{transport}: the log names no fault")
        yield f"{transport}: {len(raised)} functions raised"


def _switch(relay, a, b, transport, victim, name):
    backend, db = relay.backend, relay.home / "relay.db"
    backend.on_summary = summary(text := f"Summary for {name}.")
    with Client(relay, a, transport=transport, timeout=15) as user:
        assert user.run("Start").clean
        wait_until(lambda: stores.pending(db, user.thread_id), "a stored summary")
        victim.write_text(name)
        try:
            result = user.sign_in(b).resume("Go on")
            assert result.clean, result
            served = backend.served[-1]
            assert served.blocks or served.raw == user.sent[-1], "it went on half changed"
            user.close()
        finally:
            victim.write_text("")
        assert user.sign_in(b).resume("And on").clean
        blocks = backend.served[-1].blocks
        assert [escape(text) in block for block in blocks] == [True], f"the next turn had {blocks}"
        wait_until(lambda: not stores.pending(db, user.thread_id), "the handoff to be consumed", 5)
