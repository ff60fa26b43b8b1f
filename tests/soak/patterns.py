"""Texts that repeat the start of a match and never finish it, which is what makes patterns slow."""

import json
import re
import string
import sys
import time

from relay_addon.handoff.block import render_block
from relay_addon.handoff.ledger import read_ledger
from relay_addon.handoff.material import build_material
from relay_addon.handoff.summary import parse_summary
from relay_addon.protocols.entries import read_entries

SMALL, LARGE = 4_000, 40_000
WORST_RATIO = 30
"""Ten is linear and a hundred quadratic. The rest is room for noise."""
OPENINGS = (
    *("-----BEGIN PRIVATE KEY-----", "data:image/png;base64,", "a://a:", "cat <<A\n", "<skill>"),
    *("tools.exec_command({cmd:", "`${", "a && ", "a;", "a | ", "A=1 ", "\x1b[", '{"a":', "1 "),
    *("*** Add File: a\n", "exit_code=1\n", "pytest ", "xargs -a ", "## My request:", "é", "\\u"),
)


def _pieces():
    """The literal runs in every pattern that the ledger and the summary have compiled."""
    found = {*OPENINGS, *string.punctuation, *string.whitespace, "a", "A", "1"}
    for name, module in list(sys.modules.items()):
        if name.startswith(("relay_addon.handoff.", "relay_addon.protocols.")):
            for value in vars(module).values():
                if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
                    runs = re.findall(r"(?<!\\)[A-Za-z<][\w:=/ -]{2,}", value.pattern)
                    found.update(runs)
    return sorted(found)


def _tool(name, arguments, output):
    return [
        {"type": "function_call", "call_id": "1", "name": name, "arguments": arguments},
        {"type": "function_call_output", "call_id": "1", "output": output},
    ]


def _hand_over(items):
    entries = read_entries(items)
    build_material(entries, render_block("", read_ledger(entries), ()), 30, False)


FAILED, RAN = "Exit code: 1\nOutput:\n", "Script completed\nOutput:\n"
PRINTS = "text((await tools.exec_command({cmd: 'make'})).exit_code)"
PLACES = {
    "a request": lambda text: _hand_over([{"role": "user", "content": text}]),
    "a command": lambda text: _hand_over(_tool("shell", json.dumps({"cmd": text}), FAILED)),
    "output": lambda text: _hand_over(_tool("shell", '{"cmd": "make"}', FAILED + text)),
    "a patch": lambda text: _hand_over(_tool("apply_patch", text, "Exit code: 0\nOutput:\n")),
    "a script": lambda text: _hand_over(_tool("exec", f"{PRINTS};{text}", RAN)),
    "a script's output": lambda text: _hand_over(_tool("exec", PRINTS, RAN + text)),
    "a summary": lambda text: parse_summary('{"summary": "' + text),
}


def _cost(read, piece, size):
    text = piece * (size // len(piece))
    started = time.thread_time()
    read(text)
    return time.thread_time() - started


def patterns(folder, problems):
    pieces, slowest = _pieces(), 0
    for place, read in PLACES.items():
        for piece in pieces:
            for _ in range(3):
                small, large = (_cost(read, piece, size) for size in (SMALL, LARGE))
                if large <= WORST_RATIO * small:
                    break
            else:
                problems.append(f"{piece!r} repeated in {place}: {large / small:.0f}x for 10x")
            slowest = max(slowest, large)
    yield f"{len(pieces)} texts in {len(PLACES)} places, at {SMALL:,} and {LARGE:,} characters"
    yield f"the slowest took {slowest:.2f} s"
