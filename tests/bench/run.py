"""The order of a run. Within each round, the targets take turns at each case."""

import gc
import re
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import cached_property

from tests.bench import footprint, scaling, stalls, stored, turns
from tests.bench.cases import Case, all_cases
from tests.bench.connections import Broken
from tests.bench.figures import Figures
from tests.bench.peers import PEERS
from tests.bench.provider import Provider
from tests.bench.targets import BARE, DIRECT, RELAY, Bare, Target, WithRelay

TARGETS = {
    DIRECT: lambda provider, folder: Target(provider),
    BARE: Bare,
    RELAY: WithRelay,
    **PEERS,
}
MEASURES = ("turns", "stalls", "startup", "memory", "ledger", "commands", "mitmweb")


def progress(text):
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


class Run(ExitStack):
    """Has a method for each of MEASURES. A failed check is noted in `faults`, with no figure."""

    def __init__(self, options, folder):
        super().__init__()
        self.options, self.folder = options, folder
        self.figures, self.faults = Figures(), []

    @cached_property
    def provider(self):
        return self.enter_context(Provider())

    def started(self, target):
        self.callback(target.stop)
        target.start()
        progress(f"{target.name} runs as process {target.pid}")
        return target

    @cached_property
    def targets(self):
        made = [TARGETS[n](self.provider, self.folder / n) for n in self.options.targets]
        return [self.started(target) for target in made]

    @cached_property
    def web_targets(self):
        names = "bare", stored.EMPTY, stored.FULL
        made = [
            kind(self.provider, self.folder / f"web-{number}", name, web=True)
            for number, (kind, name) in enumerate(
                zip((Bare, WithRelay, WithRelay), names, strict=True)
            )
        ]
        stored.seed(made[-1].mitm.home)
        return [self.started(target) for target in made]

    def rounds(self, name, every=1):
        for number in range(0, self.options.rounds, every):
            progress(f"{name}, round {number + 1}")
            # Collecting the bodies' many objects in the middle of a turn would pass for a delay.
            gc.freeze()
            yield number

    def in_turn(self, number, targets):
        """A different one goes first in each round."""
        first = number % len(targets) if targets else 0
        return targets[first:] + targets[:first]

    def wanted(self, cases):
        return [case for case in cases if re.search(self.options.cases, str(case))]

    @contextmanager
    def checked(self, target, what):
        try:
            yield
        except* (Broken, OSError, EOFError) as errors:
            self.faults.append(f"{target}: {what}: {errors.exceptions[0]!r}")
            progress(self.faults[-1])

    async def turns(self):
        for target in self.targets:
            # OmniRoute needs several dozen turns before its JIT compiler has settled.
            with self.checked(target.name, "warm-up"):
                for _ in range(1 if self.options.quick else 4):
                    await turns.measure(target, Case("HTTP/1", "20 KB", sessions=8), quick=True)
        for number in self.rounds("turns"):
            for case in self.wanted(all_cases(self.options.rollouts)):
                for target in self.in_turn(number, self.targets):
                    # Close ratios get every round. Slow samples are steadier, and get every other.
                    slow = case.sessions > 1 or case.reply == "paced" or not target.exact
                    if target.takes(case) and not (slow and number % 2):
                        with self.checked(target.name, case):
                            rows = await turns.measure(target, case, self.options.quick)
                            self.figures.add_all(target.name, rows)

    async def stalls(self):
        quiet, *busy = stalls.all_stalls()
        for number in self.rounds("stalls", every=2):
            for beside in quiet, *self.wanted(busy):
                for target in self.in_turn(number, [t for t in self.targets if t.exact]):
                    if not beside.case or target.takes(beside.case):
                        with self.checked(target.name, beside):
                            self.figures.add_all(target.name, await stalls.measure(target, beside))

    async def startup(self):
        for number in self.rounds("startup", every=2):
            await self.each_process(number, footprint.startup)

    async def memory(self):
        progress("memory")
        await self.each_process(0, footprint.memory)

    async def each_process(self, number, measure):
        for target in self.in_turn(number, [t for t in self.targets if t.name != DIRECT]):
            with self.checked(target.name, measure.__name__):
                self.figures.add_all(target.name, await measure(target))

    async def ledger(self):
        for _ in self.rounds("ledger", every=2):
            for rollouts in dict.fromkeys((None, self.options.rollouts)):
                with self.checked(RELAY, "ledger"):
                    for sample in scaling.measure(self.folder, rollouts):
                        self.figures.add(scaling.MS, *sample)

    async def commands(self):
        for number in self.rounds("commands"):
            for target in self.in_turn(number, self.web_targets[1:]):
                with self.checked(target.name, "commands"):
                    for command, figure in stored.commands(target.mitm):
                        self.figures.add(stored.COMMANDS, command, target.name, figure)

    async def mitmweb(self):
        for number in self.rounds("mitmweb", every=2):
            for target in self.in_turn(number, self.web_targets):
                with self.checked(target.name, "mitmweb"):
                    async for row, figure in stored.web(target):
                        self.figures.add(stored.WEB, row, target.name, figure)
