"""A run as Markdown."""

import os
import platform
from importlib.metadata import version

from tests.bench.figures import number, table
from tests.bench.goals import all_goals
from tests.bench.turns import CPU, FIRST, RATE

# Every case has all three figures, but only these cases are made to show them.
TELLING = {
    CPU: lambda case: case.reply != "short",
    FIRST: lambda case: case.reply == "short" or case.state != "calm",
    RATE: lambda case: case.sessions == 32 and case.reply == "burst",
}


def goal_table(goals):
    order = list(dict.fromkeys((goal.measure, goal.bound) for goal in goals))
    rows = [
        [
            *(goal.measure, goal.row, number(goal.ours), f"{goal.against}: {number(goal.theirs)}"),
            *(f"{goal.ratio:.2f}", f"{goal.relation} {goal.bound}"),
            "met" if goal.met else "**missed**",
        ]
        for goal in sorted(goals, key=lambda goal: order.index((goal.measure, goal.bound)))
    ]
    return table(["Target", "Case", "Relay", "Against", "Ratio", "Wanted", "Result"], rows)


def report(figures, rounds, seconds):
    yield (
        f"{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}, "
        f"mitmproxy {version('mitmproxy')}; up to {rounds} round(s) in {seconds:.0f} s. "
        "Medians, ± the median distance from them. ×N is the number of sessions at once. "
        "CPU under `direct` is the fake backend's own."
    )
    for measure in figures.samples:
        if rows := list(filter(TELLING.get(measure, bool), figures.rows(measure))):
            yield figures.table(measure, rows)
    goals = all_goals(figures)
    judged = [goal for goal in goals if goal.theirs is not None]
    if judged:
        yield goal_table(judged)
    yield (
        f"{sum(goal.met for goal in judged)} of {len(judged)} targets met. "
        f"{len(goals) - len(judged)} more could not be judged: this run left out their other side."
    )
