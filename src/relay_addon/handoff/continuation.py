"""Fingerprints of a history, by which a client with no session id is recognised."""

import hashlib
from collections.abc import Iterable

from relay_addon.handoff.transcript import Entry


def fingerprints(entries: Iterable[Entry], start: str = "") -> list[str]:
    """One for each prefix of the history, of what stays the same when a client sends it again."""
    found = [start]
    for entry in entries:
        content = entry.call_id if entry.kind in ("call", "result") else entry.text.strip()
        if content:
            step = f"{found[-1]} {entry.kind} {content}".encode(errors="replace")
            found.append(hashlib.sha256(step).hexdigest()[:32])
    return found
