"""What code can read off a transcript exactly, and keep when a compaction erases the rest."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

import msgspec

from relay_addon.handoff.masking import clip, quote
from relay_addon.handoff.transcript import LEADING, Entry
from relay_addon.handoff.work import Work, read_work

MAX_REQUESTS = 200
REQUEST_LENGTH = 300
OUTER_REQUEST_LENGTH = 2000
ANSWER_LENGTH = 1000

_SHORTENED_BY_CODEX = re.compile(r"…\d++ (?:tokens|chars) truncated…")


class Place(msgspec.Struct, frozen=True):
    """Which history was read last, so that the next reading knows what is new in it."""

    compaction: str = ""
    requests: int = 0
    digest: str = ""


class Ledger(msgspec.Struct, frozen=True):
    """All text is masked and clipped. Requests are oldest first; any gap follows the first."""

    requests: tuple[str, ...] = ()
    requests_dropped: int = 0
    work: Work = Work()
    last_answer: str = ""
    place: Place = Place()


EMPTY = Ledger()


def read_ledger(entries: Sequence[Entry], earlier: Ledger = EMPTY) -> Ledger:
    """Brings `earlier` up to date with a history that may repeat any part of what it knows."""
    asked: list[str] = []
    compaction, resent, answer = "", 0, ""
    for entry in entries:
        if entry.kind == "request":
            asked.append(entry.text)
        elif entry.kind == "answer":
            answer = entry.text
        elif entry.kind == "compaction":
            compaction, resent = entry.call_id or "unnamed", len(asked)
    new = asked[_count_known(asked, compaction, resent, earlier) :]
    requests = [*earlier.requests, *(quote(text, OUTER_REQUEST_LENGTH) for text in new)]
    dropped = max(0, len(requests) - MAX_REQUESTS)
    del requests[1 : 1 + dropped]
    outer = (0, len(requests) - 1)
    return Ledger(
        requests=tuple(
            text if position in outer else clip(text, REQUEST_LENGTH)
            for position, text in enumerate(requests)
        ),
        requests_dropped=earlier.requests_dropped + dropped,
        work=read_work(entries, earlier.work),
        last_answer=quote(answer.strip(), ANSWER_LENGTH) or earlier.last_answer,
        place=Place(compaction, len(asked), _digest(asked)) if asked else earlier.place,
    )


def goes_on_from(ledger: Ledger, entries: Iterable[Entry]) -> bool:
    """Whether a history holds the newest request that the ledger knows, if it knows any."""
    asked = (quote(e.text, OUTER_REQUEST_LENGTH) for e in entries if e.kind == "request")
    return not ledger.requests or ledger.requests[-1] in asked


def _count_known(asked: list[str], compaction: str, resent: int, earlier: Ledger) -> int:
    """How many of the leading requests `earlier` already has."""
    if not earlier.requests:
        return 0
    place = earlier.place
    if compaction not in ("", LEADING, place.compaction):
        # What follows a new compaction is new, even if the user has said it before.
        asked = asked[:resent]
    elif _digest(asked[: place.requests]) == place.digest:
        return place.requests
    known = [clip(text, REQUEST_LENGTH) for text in earlier.requests]
    quoted = [quote(text, REQUEST_LENGTH) for text in asked]
    if earlier.requests_dropped:
        # The gap leaves nothing to match at the start, so look for the newest known request.
        return max((n + 1 for n, text in enumerate(quoted) if text == known[-1]), default=0)
    # Codex shortens the oldest message that it keeps to fit its budget.
    shortened = int(bool(asked and compaction and _SHORTENED_BY_CODEX.search(asked[0])))
    remaining = iter(known)
    return shortened + len(list(takewhile(lambda text: text in remaining, quoted[shortened:])))


def _digest(requests: list[str]) -> str:
    return hashlib.sha256(ascii(requests).encode()).hexdigest()[:16]
