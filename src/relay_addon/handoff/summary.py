"""What a model wrote about a session, read leniently and made safe to store."""

import re
from itertools import islice

import msgspec

from relay_addon.handoff.masking import mask

MAX_SUMMARY = 2000
MAX_PROGRESS = 1200
MAX_DECISIONS = 8
MAX_ENTITIES = 10
MAX_ITEM = 240

_MAX_REPAIRED = 8000
_SUMMARY_KEY = re.compile(r"""[{,\n"']\s{0,40}summary["']?\s{0,40}:""", re.IGNORECASE)
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Summary(msgspec.Struct, frozen=True):
    """The model's half of a handoff."""

    summary: str
    task_progress: str = ""
    key_decisions: tuple[str, ...] = ()
    active_entities: tuple[str, ...] = ()


def parse_summary(answer: str) -> Summary | None:
    """The summary in a model's answer, masked and clamped; None if it holds no usable one."""
    import json_repair

    start = answer.find("{")
    if start < 0:
        return None
    try:
        found = json_repair.loads(answer[start : start + _MAX_REPAIRED])
    except (ValueError, RecursionError):
        return None
    if not isinstance(found, dict) or not (summary := _text(found.get("summary"), MAX_SUMMARY)):
        return None
    return Summary(
        summary,
        _text(found.get("taskProgress"), MAX_PROGRESS),
        _items(found.get("keyDecisions"), MAX_DECISIONS),
        _items(found.get("activeEntities"), MAX_ENTITIES),
    )


def _text(value: object, limit: int) -> str:
    return mask(_UNPRINTABLE.sub("", str(value or ""))).strip()[:limit]


def _items(value: object, limit: int) -> tuple[str, ...]:
    values = value if isinstance(value, list) else [value]
    return tuple(islice(filter(None, (_text(item, MAX_ITEM) for item in values)), limit))
