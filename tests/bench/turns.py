"""One round of one case through one target."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack

from tests.bench.cases import HANDOFF_STATES
from tests.bench.connections import Broken
from tests.bench.sessions import Session, check

CPU, FIRST, RATE = "CPU ms a turn", "Ms to the first delta", "Turns a second"


class Round(AsyncExitStack):
    """Closes its sessions at the end."""

    def __init__(self, target, case):
        super().__init__()
        self.target, self.case, self.provider = target, case, target.provider
        self.provider.reply("burst")

    async def open(self, account, thread=None, case=None):
        session = await Session(self.target, case or self.case, account, thread).open()
        self.callback(session.close)
        return session

    async def warm(self, count, case=None):
        """Sessions of a new account, past their handshakes and a first turn, short if many."""
        account = self.provider.new_login()

        async def one():
            session = await self.open(account, case=case)
            await session.send(session.prepare(short=count > 1))
            return session

        return await asyncio.gather(*(one() for _ in range(count)))

    async def timed(self, work, state):
        """The figures of `work`, which returns its turns, and the blocks that these carried."""
        cpu = self.target.settled_cpu()
        self.provider.drain()
        started = time.perf_counter()
        turns = await work
        seconds = time.perf_counter() - started
        cpu = self.target.settled_cpu() - cpu
        requests = self.provider.drain()
        summaries = sum(request.kind == "summary" for request in requests)
        if summaries != (len(turns) if state == "summarising" else 0):
            raise Broken(f"{summaries} summaries were asked for in {len(turns)} turns")
        blocks = check(turns, requests, state)
        first = statistics.median(turn.reply.deltas[0] - turn.reply.started for turn in turns)
        return {
            CPU: 1000 * cpu / len(turns),
            FIRST: 1000 * first,
            RATE: len(turns) / seconds,
        }, blocks

    def side_by_side(self, sessions, count):
        plans = [
            [None if s.case.on_socket else s.prepare() for _ in range(count)] for s in sessions
        ]

        async def work():
            played = await asyncio.gather(*map(Session.play, sessions, plans, strict=True))
            return [turn for turns in played for turn in turns]

        return work()

    def summarise(self, sessions):
        """Brings the sessions' account to 88%. The work is a turn and its summary for each."""
        self.provider.update(sessions[0].account, used=88)
        turns = [session.prepare() for session in sessions]

        async def work():
            for turn in turns:
                await turn.session.send(turn)
                async with asyncio.timeout(20):
                    while turn.session.thread not in await asyncio.to_thread(self.target.pending):
                        await asyncio.sleep(0.01)
            return turns

        return work()

    async def switch(self, sessions):
        """The sessions' first turns on another account, ready to send."""
        account = self.provider.new_login()
        return [(await self.open(account, s.thread, s.case)).prepare() for s in sessions]


async def one_by_one(turns):
    return [await turn.session.send(turn) for turn in turns]


async def measure(target, case, quick):
    """Maps each case that was played to its figures."""
    # The peers take ten times as long over a turn, so fewer of theirs are as steady.
    count = -(-case.turns // (4 if quick or not target.exact else 1))
    async with Round(target, case) as round:
        if case.state in HANDOFF_STATES:
            return await handoff(round, count)
        sessions = await round.warm(case.sessions)
        target.provider.reply(case.reply)
        figures, _ = await round.timed(round.side_by_side(sessions, count), case.state)
        return {case: figures}


async def handoff(round, count):
    sessions = await round.warm(2)
    summarising, _ = await round.timed(round.summarise(sessions), "summarising")
    turns = await round.switch(sessions)
    switch, given = await round.timed(one_by_one(turns), "switch")
    if round.target.pending() & {session.thread for session in sessions}:
        raise Broken("a delivered handoff is still stored")
    kept, blocks = await round.timed(round.side_by_side([turns[0].session], count), "kept block")
    if not round.case.on_socket and blocks != given[:1] * count:
        raise Broken("the kept block is not the one that was delivered")
    states = [round.case._replace(state=state) for state in HANDOFF_STATES]
    return dict(zip(states, (summarising, switch, kept), strict=True))
