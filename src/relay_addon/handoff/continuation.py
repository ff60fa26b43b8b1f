"""Fingerprints of a history, by which a client with no session id is recognised."""

import hashlib
from collections.abc import Iterable, Sequence

from relay_addon.handoff.transcript import Entry

_MAX_TIPS = 500


def fingerprints(entries: Iterable[Entry], start: str = "") -> list[str]:
    """One for each prefix of the history, of what stays the same when a client sends it again."""
    found = [start]
    for entry in entries:
        content = entry.call_id if entry.kind in ("call", "result") else entry.text.strip()
        if content:
            step = f"{found[-1]} {entry.kind} {content}".encode(errors="replace")
            found.append(hashlib.sha256(step).hexdigest()[:32])
    return found


def possible_tips(entries: Sequence[Entry]) -> list[str]:
    """Where a session may end that this history continues: at the model's last word, or later.

    One that ends earlier has not seen that word, so the two may merely start alike.
    """
    said = max((n + 1 for n, e in enumerate(entries) if e.kind in ("answer", "call")), default=0)
    found = fingerprints(entries[said:], fingerprints(entries[:said])[-1])
    return [tip for tip in found if tip][-_MAX_TIPS:]
