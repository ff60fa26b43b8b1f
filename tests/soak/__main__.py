"""Put the relay under load and faults, and fail if anything is lost, leaks or keeps growing."""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from .crowd import crowd
from .endings import interrupts, kills
from .exceptions import exceptions
from .history import long_thread, tenfold
from .patterns import patterns


def scenes(options):
    if options.kills:
        return {"kills": partial(kills, rounds=options.kills)}
    size = {"sessions": 20, "waves": 6, "turns": 3} if options.quick else {}
    every = {
        "mitmdump": partial(crowd, web=False, **size),
        "mitmweb": partial(crowd, web=True, **size),
        "thread": partial(long_thread, turns=30 if options.quick else 300),
        "exceptions": partial(exceptions, within="hooks/" if options.quick else ""),
    }
    if not options.quick:  # These judge times, which a test must not.
        every |= {"tenfold": tenfold, "interrupts": interrupts, "patterns": patterns}
    return {name: scene for name, scene in every.items() if name in (options.only or every)}


def main():
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    names = ["mitmdump", "mitmweb", "thread", "exceptions", "tenfold", "interrupts", "patterns"]
    parser.add_argument("--only", choices=names, action="append", help="run this scene alone")
    parser.add_argument("--quick", action="store_true", help="a few hundred turns, and no timing")
    parser.add_argument("--kills", type=int, metavar="N", help="instead, kill -9 N switches")
    chosen = scenes(parser.parse_args())
    if not chosen:
        parser.error("--quick leaves out the scenes that judge times")
    folder, problems = Path(tempfile.mkdtemp(prefix="relay-soak-")), []
    for name, scene in chosen.items():
        for figure in scene(folder / name, problems):
            print(f"{name}: {figure}", flush=True)
    for problem in problems[:50]:
        print(f"FAILED: {problem}")
    if problems:
        sys.exit(f"{len(problems)} problem(s). The logs and stores are in {folder}")
    shutil.rmtree(folder)
    print("Passed.")


if __name__ == "__main__":
    main()
