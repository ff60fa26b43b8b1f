"""The ledger and `preview` on a transcript, and on one ten times as long."""

import json
import time

from relay_addon.handoff.ledger import read_ledger
from relay_addon.preview import preview
from relay_addon.protocols.entries import read_entries
from tests.bench import bodies
from tests.bench.connections import Broken

MS, ONCE, TENFOLD = "CPU ms to read a transcript", "1 MB", "10 MB"


def cpu_ms(function, argument, repeats):
    started = time.process_time()
    for _ in range(repeats):
        result = function(argument)
    return 1000 * (time.process_time() - started) / repeats, result


def measure(folder, rollouts):
    """Yields a row, a column and a figure."""
    source = ", real" if rollouts else ""
    rollout, body = folder / "rollout.jsonl", folder / "body.json"
    # Whole copies of one part: a real session's later megabytes are not like its first.
    part = bodies.history(1_000_000, rollouts)
    for column, copies in (ONCE, 1), (TENFOLD, 10):
        items = [item for copy in range(copies) for item in bodies.renamed(part, copy)]
        items.append(bodies.prompt("last"))
        lines = (json.dumps({"type": "response_item", "payload": item}) for item in items)
        rollout.write_text("\n".join(lines))
        body.write_bytes(bodies.request("thread", items))
        for row, function, argument in (
            ("ledger", read_ledger, read_entries(items)),
            ("preview of a rollout", preview, rollout),
            ("preview of a request", preview, body),
        ):
            figure, result = cpu_ms(function, argument, 3 if copies == 1 else 1)
            if "[turn last]" not in str(result):
                raise Broken(f"the {row} lacks the latest request")
            yield row + source, column, figure
