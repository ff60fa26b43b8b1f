"""How long other sessions wait between deltas while one session does something costly."""

import asyncio
import itertools
import statistics
import time
from typing import NamedTuple

from tests.bench.cases import Case
from tests.bench.sessions import check
from tests.bench.turns import Round, one_by_one

P99, LONGEST = (
    "Ms between other sessions' deltas, p99",
    "Ms between other sessions' deltas, longest",
)
WATCHERS = Case("WebSocket", "20 KB", reply="paced", sessions=4)


class Beside(NamedTuple):
    """What happens beside the watching sessions."""

    case: Case | None

    def __str__(self):
        return f"beside {self.case}" if self.case else "beside nothing"


def all_stalls():
    cases = [
        Case(transport, "4 MB", zstd=transport == "h2", reply="short", state=state)
        for transport in ("h2", "WebSocket")
        for state in ("calm", "summarising", "switch")
    ]
    return [Beside(case) for case in (None, *cases)]


async def prepare(round, case):
    """The costly work, with all that leads up to it done."""
    if case.state == "calm":
        account = round.provider.new_login()
        return one_by_one([(await round.open(account)).prepare() for _ in range(2)])
    sessions = await round.warm(2)
    if case.state == "summarising":
        return round.summarise(sessions)
    await round.summarise(sessions)
    return one_by_one(await round.switch(sessions))


async def measure(target, beside):
    async with Round(target, beside.case) as round:
        watchers = await round.warm(WATCHERS.sessions, WATCHERS)
        work = beside.case and await prepare(round, beside.case)
        target.provider.reply("short", **{watchers[0].account.name: "paced"})
        target.settled_cpu()
        target.provider.drain()
        watched, costly, end = [], [], None

        async def watch(session):
            while end is None:
                watched.append(turn := session.prepare())
                await session.send(turn)

        async with asyncio.TaskGroup() as group:
            for session in watchers:
                group.create_task(watch(session))
            while not (watched and all(turn.reply.deltas for turn in watched)):
                await asyncio.sleep(0.002)
            start = time.perf_counter()
            if work:
                costly = await work
            else:
                await asyncio.sleep(0.3)
            end = time.perf_counter()

        # An idle peer may make a call of its own meanwhile, with no login.
        requests = [r for r in target.provider.drain() if r.kind == "turn"]
        check(watched, [r for r in requests if r.account.name == watchers[0].account.name])
        if work:
            own = [r for r in requests if r.account.name != watchers[0].account.name]
            check(costly, own, beside.case.state)
    # Only gaps that overlap the work count. Among all of them, a stall would hide above the p99.
    gaps = [
        1000 * (later - earlier)
        for turn in watched
        for earlier, later in itertools.pairwise(turn.reply.deltas)
        if later > start and earlier < end
    ]
    p99 = statistics.quantiles(gaps, n=100, method="inclusive")[-1]
    return {beside: {P99: p99, LONGEST: max(gaps)}}
