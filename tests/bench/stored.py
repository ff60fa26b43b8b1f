"""The commands and mitmweb, with an empty store and with 10,000 sessions in it."""

import subprocess
import time
import uuid
from contextlib import closing

import httpx

from relay_addon.handoff.block import render_block
from relay_addon.handoff.ledger import read_ledger
from relay_addon.handoff.quota import Quota, Window
from relay_addon.handoff.records import Delivery, Handoff, SessionState
from relay_addon.handoff.summary import Summary
from relay_addon.protocols.entries import read_entries
from relay_addon.store import Key, Store
from tests.bench import bodies, footprint, turns
from tests.bench.cases import Case
from tests.bench.connections import Broken
from tests.kit import BIN

SESSIONS = 10_000
COMMANDS, WEB = "Ms for a command", "mitmweb"
EMPTY, FULL = "empty store", f"{SESSIONS:,} sessions"
VERSION = "mitmdump --version"
FLOWS = 100


def seed(home):
    """Sessions of the last four weeks. One in ten has a pending handoff, and one a delivered."""
    now = time.time()
    ledger = read_ledger(read_entries(bodies.history(400_000)))
    summary = Summary("A parser is being written. " * 30, "Half done. " * 20, ("Keep it small.",))
    handoff = Handoff("a", summary, 30, bodies.MODEL, 85, now, now + 5 * 3600)
    block = render_block("The account ran out of quota.", ledger)
    handed_over = SessionState(account="b", block=block, ledger=ledger, summaries=(summary,))
    store = Store(str(home / "relay.db"))
    with closing(store.connection):
        for name in "ab":
            store.save_quota(name, name, Quota((Window(88, 18000, now + 3600),), read_at=now))
        for number in range(SESSIONS):
            key = Key(str(uuid.uuid5(uuid.NAMESPACE_OID, str(number))), "default")
            seen = now - number * 28 * 86400 / SESSIONS
            if number % 10 == 1:
                delivery = Delivery("a", "b", "quota", block, (), handoff, seen)
                store.save(key, handed_over, seen, deliveries=[delivery])
            else:
                pending = [handoff] if number % 10 == 0 else []
                store.save(key, SessionState(account="a"), seen, handoffs=pending)


def commands(mitm):
    """Each command's wall time, with its output going to a pipe."""
    ours = "status", "status --json", "handoffs", "handoffs --json", "env"
    for command in VERSION, *(f"context-relay {arguments}" for arguments in ours):
        program, *arguments = command.split()
        started = time.perf_counter()
        done = subprocess.run([BIN / program, *arguments], env=mitm.env, capture_output=True)
        seconds = time.perf_counter() - started
        if done.returncode or not done.stdout + done.stderr:
            raise Broken(f"{command} ended with {done.returncode}: {done.stderr!r}")
        yield command, 1000 * seconds


async def web(target):
    figures = await footprint.startup(target)
    yield "start-up in s", figures[footprint.READY][footprint.SECONDS]
    for case in Case("h2", "400 KB", zstd=True), Case("WebSocket", "20 KB"):
        figures = await turns.measure(target, case, quick=False)
        yield f"CPU ms a turn: {case}", figures[case][turns.CPU]
    async with turns.Round(target, Case("HTTP/1", "20 KB")) as round:
        sessions = await round.warm(1)
        target.provider.reply("short")
        await round.timed(round.side_by_side(sessions, FLOWS), "calm")
    with httpx.Client(trust_env=False) as browser:
        browser.get(target.mitm.web_url).raise_for_status()
        started = time.perf_counter()
        listed = browser.get(f"http://127.0.0.1:{target.mitm.web_port}/flows")
        seconds = time.perf_counter() - started
    if len(listed.raise_for_status().json()) < FLOWS:
        raise Broken(f"mitmweb lists {len(listed.json())} flows after {FLOWS} turns")
    yield f"ms to fetch the flow list after {FLOWS} more turns", 1000 * seconds
