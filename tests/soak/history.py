"""Long threads and large histories."""

import base64
import random
import threading
from contextlib import contextmanager

import psutil

from tests.kit import Backend, Client, Relay, message, summary

from .growth import judge, sample

SUMMARY_BUDGET = 64_000
"""Bytes: 8,000 tokens of history, a block and the instructions."""


def _picture(number):
    data = base64.b64encode(random.Random(number).randbytes(2**20 * 3 // 4)).decode()
    image = {"type": "input_image", "image_url": f"data:image/png;base64,iVBORw0KGgo{data}"}
    return message("user", "") | {"content": [image]}


def _talk(size):
    """About `size` bytes of requests, commands and their output."""
    items = []
    for n in range(size // 4400):
        call = {"call_id": f"call_{n}", "name": "exec_command"}
        output = f"Process exited with code {n % 2}\nOutput:\n" + f"line {n} of a log\n" * 200
        items += [
            message("user", f"Look at part {n}."),
            {"type": "function_call", **call, "arguments": f'{{"cmd": "make part{n}"}}'},
            {"type": "function_call_output", "call_id": call["call_id"], "output": output},
        ]
    return items


def long_thread(folder, problems, turns):
    """Every request, on a socket too, brings 1 MB of text and a new 1 MB image."""
    for transport, web in (("http", False), ("ws", False), ("http", True), ("ws", True)):
        where = f"{transport} in {'mitmweb' if web else 'mitmdump'}"
        with Backend(record=False) as backend, Relay(backend, folder / where, web=web) as relay:
            asked, samples = [], []
            backend.on_summary = lambda request, asked=asked: asked.append(request.raw) or summary()
            with Client(relay, backend.login("a", used=88), transport=transport) as user:
                user.history += _talk(2**20)
                for turn in range(1, turns + 1):
                    user.history.append(picture := _picture(turn))
                    if not (result := user.resume(f"Turn {turn}")).clean:
                        problems.append(f"{where}: turn {turn} was lost: {result}")
                    user.history.remove(picture)
                    user.sent.clear()
                    if turn % (turns // 10) == 0:
                        samples.append(sample(relay))
        largest = max(map(len, asked), default=0)
        if not 0 < largest <= SUMMARY_BUDGET or any(b"iVBORw0KGgo" in raw for raw in asked):
            problems.append(f"{where}: a summary call is missing, too large, or holds an image")
        yield f"{where}: {turns} turns, {len(asked)} summary calls of at most {largest} bytes"
        yield from (f"{where}: {line}" for line in judge(samples, problems, where))


@contextmanager
def _metered(relay):
    process, cost, done = psutil.Process(relay.process.pid), {"MB": 0}, threading.Event()
    memory, cpu = process.memory_info().rss, sum(process.cpu_times()[:2])

    def watch():
        while not done.wait(0.002):
            cost["MB"] = max(cost["MB"], (process.memory_info().rss - memory) / 2**20)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield cost
    finally:
        done.set()
    cost["CPU seconds"] = sum(process.cpu_times()[:2]) - cpu


def _switch(relay, a, b, transport, size, number):
    with Client(relay, a, transport=transport) as user:
        user.history += _talk(size)
        assert user.resume("Start").clean
        relay.wait_for_log("Summary stored", number, timeout=120)
        assert user.sign_in(b).resume("Go on").clean
        relay.wait_for_log("Handoff delivered", number)


def tenfold(folder, problems):
    """Five summaries and switches with a usual history, and five with ten times as much."""
    for transport in ("http", "ws"):
        costs = []
        for size in (400_000, 4_000_000):
            home = folder / f"{transport}-{size}"
            with Backend(record=False) as backend, Relay(backend, home) as relay:
                a, b = backend.login("a", used=88), backend.login("b")
                _switch(relay, a, b, transport, 0, 1)  # Pays for the imports.
                with _metered(relay) as cost:
                    for number in range(2, 7):
                        _switch(relay, a, b, transport, size, number)
            costs.append(cost)
        for name, usual in costs[0].items():
            large = costs[1][name]
            yield f"{transport}: {name} {usual:.2f} at 400 KB, {large:.2f} at 4 MB"
            if large > 12 * usual:
                problems.append(f"{transport}: ten times the history costs {large / usual:.0f}x")
