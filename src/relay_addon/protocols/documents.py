"""Reading JSON from a service that changes without notice: what is missing or odd is None."""

import math
from typing import Any

import msgspec


def load(data: bytes | msgspec.Raw) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError, RecursionError:
        return None


def dig(document: object, *path: str) -> Any:
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def text(document: object, *path: str) -> str:
    value = dig(document, *path)
    return value if isinstance(value, str) else ""


def number(document: object, *path: str) -> float | None:
    """A figure from 0 up to a plausible Unix time, written as a number or as text."""
    value = dig(document, *path)
    try:
        figure = math.nan if isinstance(value, bool) else float(value)
    except TypeError, ValueError, OverflowError:
        return None
    return figure if 0 <= figure < 1e11 else None


def listed(document: object, *path: str) -> list[Any]:
    value = dig(document, *path)
    return value if isinstance(value, list) else []
