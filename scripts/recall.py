"""Measures what the ledger keeps of a folder of Codex rollouts.

The facts come from the rollouts' events and from labels. Of the product, only `preview` is used.
"""

import argparse
import hashlib
import json
import os
import re
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from relay_addon.preview import preview

MAX_POINTS = 250
FACTS = (
    "first request",
    "latest request",
    "other requests",
    "changed files",
    "open steps",
    "failing command",
    "listed files that were changed",
    "no failure named when none is open",
)
STRING = r'"?\s*:\s*("(?:[^"\\]|\\.)*")'


def read_records(lines):
    """Each line's type and payload, by line number."""
    records = {}
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line)
            records[number] = record["type"], dict(record["payload"])
        except ValueError, KeyError, TypeError:
            continue
    return records


def find_points(records):
    """The numbers of the lines after which Codex sent a request."""
    points, waiting = [], False
    for number, (kind, item) in records.items():
        if kind == "response_item" and item.get("role") != "developer":
            from_client = item.get("role") == "user" or item.get("type", "").endswith("_output")
            if waiting and not from_client:
                points.append(number - 1)
            waiting = from_client
    return points[:: len(points) // MAX_POINTS + 1]


def read_events(records):
    """The requests and the changed files, each with the line that reports it."""
    requests, files, reviewing, folder = [], [], False, ""
    for number, (_, event) in records.items():
        folder = event.get("cwd") or folder
        match event.get("type"):
            # A review is another thread, whose prompt Codex writes and this thread never holds.
            case "entered_review_mode" | "exited_review_mode" as kind:
                reviewing = kind == "entered_review_mode"
            case "user_message" if not reviewing and event["message"].strip():
                typed = event["message"].rpartition("## My request for Codex:")[2]
                requests.append((number, typed.strip()[:120]))
            case "patch_apply_end" if event.get("success"):
                for path, change in event.get("changes", {}).items():
                    paths = filter(None, (path, change.get("move_path")))
                    files += [(number, (changed, folder)) for changed in paths]
    return requests, files


def strings(records, line, key):
    call = records[line][1]
    text = call.get("arguments") or call["input"]
    return [json.loads(found) for found in re.findall(rf"\b{key}{STRING}", text)]


def names(name, path, folder):
    return os.path.normpath(os.path.join(folder, name)) == os.path.normpath(path)


def check(block, point, records, events, labels):
    """Yields (kind of fact, whether the block holds it)."""
    root = ElementTree.fromstring(block)
    quoted = [request.text for request in root.iter("request")]
    requests = [text for line, text in events[0] if line <= point]
    if requests:
        yield "first request", any(text.startswith(requests[0]) for text in quoted[:1])
        yield "latest request", any(text.startswith(requests[-1]) for text in quoted[-1:])
    for request in requests[1:-1]:
        yield "other requests", any(text.startswith(request) for text in quoted)

    listed = [
        line[2:].removesuffix(" (deleted)")
        for line in root.findtext("files_changed", "").strip().splitlines()
    ]
    changed = {file for line, file in events[1] if line <= point}
    matches = [(file, name) for file in changed for name in listed if names(name, *file)]
    for file in changed:
        yield "changed files", any(file == matched for matched, _ in matches)
    for name in listed:
        yield "listed files that were changed", any(name == matched for _, matched in matches)
    if not labels:
        return

    plans = [plan for plan in labels["plans"] if plan["result"] <= point]
    for plan in plans[-1:]:
        steps = strings(records, plan["call"], "step")
        for index in plan["open"]:
            yield "open steps", steps[index] in root.findtext("open_steps", "")
    failing = [
        failure
        for failure in labels["failures"]
        if failure["result"] <= point < (failure["settled"] or point + 1)
    ]
    commands = [command.text for command in root.iter("command")]
    if failing:
        latest = max(failing, key=lambda failure: failure["result"])
        yield "failing command", strings(records, latest["call"], "cmd")[0] in commands
    else:
        yield "no failure named when none is open", not commands


def seconds(path):
    def once():
        start = time.process_time()
        preview(path)
        return time.process_time() - start

    return min(once() for _ in range(5))


def main():
    parser = argparse.ArgumentParser(prog="scripts/recall", description=__doc__)
    parser.add_argument("folder", type=Path, help="searched for *.jsonl, subfolders too")
    parser.add_argument("--labels", type=Path, default=Path(__file__).with_name("labels.json"))
    parser.add_argument("--misses", action="store_true", help="print where each miss is")
    options = parser.parse_args()
    paths = sorted(options.folder.rglob("*.jsonl"))
    if not paths:
        parser.error(f"{options.folder} holds no .jsonl file")
    labels = json.loads(options.labels.read_text())["sessions"]

    total, kept, sizes = Counter(), Counter(), []
    labelled = once = tenfold = 0
    with tempfile.TemporaryDirectory() as scratch:
        part = Path(scratch, "rollout.jsonl")
        for path in paths:
            try:
                once += seconds(path)
            except ValueError as error:
                parser.error(str(error))
            data = path.read_bytes()
            part.write_bytes((data.rstrip() + b"\n") * 10)
            tenfold += seconds(part)
            lines = data.splitlines(keepends=True)
            records = read_records(lines)
            events = read_events(records)
            label = labels.get(hashlib.sha256(data).hexdigest()[:16])
            labelled += bool(label)
            for point in find_points(records):
                part.write_bytes(b"".join(lines[:point]))
                block = preview(part)
                sizes.append(len(block))
                for fact, held in check(block, point, records, events, label):
                    total[fact] += 1
                    kept[fact] += held
                    if options.misses and not held:
                        print(f"{path}:{point}: {fact}")
    if not sizes:
        parser.error(f"no rollout in {options.folder} holds a model's answer")

    print(f"{len(paths)} rollouts ({labelled} with labels), {len(sizes)} points")
    for fact in FACTS:
        share = f"{kept[fact] / total[fact]:7.1%}" if total[fact] else "  not measured"
        print(f"{fact:36}{kept[fact]:6} of {total[fact]:<6}{share}")
    print(f"block: median {statistics.median(sizes):.0f} characters, largest {max(sizes)}")
    print(f"CPU time: {once:.2f} s; at 10x the length {tenfold:.2f} s ({tenfold / once:.1f}x)")


if __name__ == "__main__":
    main()
