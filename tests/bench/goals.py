"""What the relay is held to: ratios between the medians of one run."""

import operator
from typing import NamedTuple

from tests.bench import footprint, scaling, stalls, stored
from tests.bench.peers import PEERS, CodexLb
from tests.bench.targets import BARE, DIRECT, RELAY
from tests.bench.turns import CPU, FIRST, RATE

RELATIONS = {"≤": operator.le, "<": operator.lt, "≥": operator.ge}


class Goal(NamedTuple):
    """`ours` or `theirs` is None when the run left it out."""

    measure: str
    row: object
    ours: float | None
    theirs: float | None
    against: str
    relation: str
    bound: float

    @property
    def ratio(self):
        return self.ours / self.theirs

    @property
    def met(self):
        return RELATIONS[self.relation](self.ratio, self.bound)


def best_peer(figures, measure, rows, best=min):
    found = [(figures.median(measure, row, peer), peer) for row in rows for peer in PEERS]
    return best((pair for pair in found if pair[0] is not None), default=(None, "the best peer"))


def like(case):
    """The peers take no h2, so the best of their calm HTTP/1 turns of that size stands in."""
    if case.on_socket and case.state == "calm":
        return [case]
    plain = case._replace(transport="HTTP/1", state="calm")
    return [plain._replace(zstd=False), plain._replace(zstd=True)]


def turn_goals(figures):
    for case in figures.rows(CPU):
        cpu, bare = (figures.median(CPU, case, name) for name in (RELAY, BARE))
        peer = best_peer(figures, CPU, like(case))
        if case.state == "kept block":
            yield Goal("CPU with a kept block", case, cpu, *peer, "≤", 0.5)
        elif case.state != "calm":
            continue
        elif case.reply == "short":
            yield first_byte_goal(figures, case)
        elif not case.on_socket:
            yield Goal("CPU per calm HTTP turn", case, cpu, bare, BARE, "≤", 1.05)
            yield Goal("CPU per calm HTTP turn", case, cpu, *peer, "≤", 0.5)
            if case.sessions == 32:
                rate, peer = (
                    figures.median(RATE, case, RELAY),
                    best_peer(figures, RATE, like(case), max),
                )
                yield Goal(RATE, case, rate, *peer, "≥", 3)
        elif case.sessions > 1:
            lb = figures.median(CPU, case, CodexLb.name), CodexLb.name
            yield Goal("CPU per WebSocket turn", case, cpu, bare, BARE, "≤", 0.6)
            yield Goal("CPU per WebSocket turn", case, cpu, *lb, "<", 1)
            yield Goal("CPU per WebSocket turn, stretch", case, cpu, *lb, "≤", 0.5)


def first_byte_goal(figures, case):
    def added(row, name):
        through, direct = (figures.median(FIRST, row, column) for column in (name, DIRECT))
        return through - direct if through and direct else None

    found = [(added(row, peer), peer) for row in like(case) for peer in PEERS]
    peer = min((pair for pair in found if pair[0] is not None), default=(None, "the best peer"))
    return Goal("Added ms to the first byte", case, added(case, RELAY), *peer, "≤", 0.25)


def footprint_goals(figures):
    memory, seconds = footprint.MEMORY, footprint.SECONDS
    ours, bare = (figures.median(memory, footprint.IDLE, name) for name in (RELAY, BARE))
    yield Goal(memory, footprint.IDLE, ours, bare, BARE, "≤", 1.2)
    for measure, row in (memory, footprint.AFTER), *((seconds, r) for r in figures.rows(seconds)):
        peer = best_peer(figures, measure, [row])
        yield Goal(measure, row, figures.median(measure, row, RELAY), *peer, "≤", 0.5)


def own_goals(figures):
    """The relay against itself, and its commands against mitmdump's."""
    quiet = figures.median(stalls.P99, stalls.Beside(None), RELAY)
    for row in figures.rows(stalls.P99):
        if row.case and row.case.state != "calm":
            busy = figures.median(stalls.P99, row, RELAY)
            yield Goal(stalls.P99, row, busy, quiet, "beside nothing", "≤", 2)
    for row in figures.rows(scaling.MS):
        pair = (figures.median(scaling.MS, row, size) for size in (scaling.TENFOLD, scaling.ONCE))
        yield Goal(scaling.MS, f"{row}, {scaling.TENFOLD}", *pair, scaling.ONCE, "≤", 12)
    version = figures.median(stored.COMMANDS, stored.VERSION, stored.FULL)
    for row in figures.rows(stored.COMMANDS):
        if row != stored.VERSION:
            ours = figures.median(stored.COMMANDS, row, stored.FULL)
            yield Goal(
                stored.COMMANDS, f"{row}, {stored.FULL}", ours, version, stored.VERSION, "<", 1
            )


def all_goals(figures):
    """Those for which the relay was measured."""
    goals = [*turn_goals(figures), *footprint_goals(figures), *own_goals(figures)]
    return [goal for goal in goals if goal.ours is not None]
