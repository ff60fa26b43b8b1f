"""Measure the relay beside a direct connection, bare mitmdump and its peers, on loopback.

Prints Markdown tables, and each target as met or missed. The exit status is 1 if a check failed:
a turn did not arrive intact, or a session was not in the state that was to be measured.
"""

import argparse
import asyncio
import re
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.peers import PEERS
from tests.bench.report import report
from tests.bench.run import MEASURES, TARGETS, Run


def parse():
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    add = parser.add_argument
    add("--peers", action="store_true", help="add codex-lb and OmniRoute (2 GB under .tools)")
    add("--rollouts", type=Path, metavar="FOLDER", help="add bodies rebuilt from Codex rollouts")
    add("--quick", action="store_true", help="one short round: a check, not figures to quote")
    add("--rounds", type=int, metavar="N", help="default: 5; slow samples get every other round")
    add(
        "--only",
        nargs="+",
        default=[],
        choices=[*MEASURES, *TARGETS],
        metavar="NAME",
        help=f"measures ({', '.join(MEASURES)}) and targets ({', '.join(TARGETS)})",
    )
    add(
        "--cases",
        type=re.compile,
        default="",
        metavar="REGEX",
        help="the turns and stalls to run, by their rows' names, as in 'WebSocket.*32'; "
        "a 'kept block' turn brings its summary and its switch",
    )
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("it reads other processes' CPU clocks, which needs Linux")
    if options.rounds is None:
        options.rounds = 1 if options.quick else 5
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}, but must be at least 1")
    if options.rollouts and not any(options.rollouts.rglob("*.jsonl")):
        parser.error(f"{options.rollouts} holds no rollouts (*.jsonl)")
    usual = [name for name in TARGETS if options.peers or name not in PEERS]
    options.targets = [name for name in TARGETS if name in options.only] or usual
    options.measures = [name for name in MEASURES if name in options.only] or MEASURES
    return options


async def main(options):
    started = time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="relay-bench-") as folder,
        Run(options, Path(folder)) as run,
    ):
        for measure in options.measures:
            await getattr(run, measure)()
    print(*report(run.figures, options.rounds, time.monotonic() - started), sep="\n\n")
    if run.faults:
        print("\nFailed checks:", *dict.fromkeys(run.faults), sep="\n- ")
    return bool(run.faults)


sys.exit(asyncio.run(main(parse())))
