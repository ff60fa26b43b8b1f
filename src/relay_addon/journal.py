"""The relay's log: one plain line for each thing that a user cares about."""

import logging
import traceback
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path

from relay_addon.handoff.masking import mask

logger = logging.getLogger("relay_addon")

_MAX_LINE = 600
_MAX_REMEMBERED = 4096
_said: dict[Hashable, None] = {}


class Unreadable(ValueError):
    """Traffic that the relay cannot read, or that is past one of its limits."""


def printable(text: str) -> str:
    """Other people's text, made safe for one line of a terminal."""
    return "".join(char if char.isprintable() else " " for char in text)


def say(message: str, level: int = logging.INFO) -> None:
    logger.log(level, "%s", printable(message[:_MAX_LINE]))


def warn(message: str, key: Hashable = None) -> None:
    """Say that something went wrong, once for each key (by default, for each message)."""
    key = key or message
    if key not in _said:
        _said[key] = None
        if len(_said) > _MAX_REMEMBERED:
            del _said[next(iter(_said))]
        say(message, logging.WARNING)


def cause(error: BaseException) -> str:
    return mask(" ".join(str(error)[:4096].split()))[:300].rstrip(".") or type(error).__name__


def report(outcome: str, error: Exception) -> None:
    if isinstance(error, Unreadable):
        warn(f"{outcome}: {error}.", str(error))
        return
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    warn(f"{outcome} after a fault in the relay, {place}: {cause(error)}.", place)


@contextmanager
def contained(outcome: str = "A request went on unchanged") -> Iterator[None]:
    """Let traffic go on whatever fails inside, and say why."""
    try:
        yield
    except Exception as error:
        report(outcome, error)
