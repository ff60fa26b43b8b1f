"""Tables. Every cell is given to rich as text, never as markup."""

import os
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from relay_addon.escapes import one_line

type Cell = str | Text

_BAR = 20
_WHOLE = ("Session", "Quota used")
"""Columns that the others give way to: an id is there to be copied, and a bar to be compared."""
_ROOMY = 120


def styled(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)


def bar(percent: float, threshold: float) -> Text:
    full, empty = "█░" if sys.stdout.encoding.lower().startswith("utf") else "#-"
    filled = min(max(int(percent * _BAR / 100), 0), _BAR)
    colour = "red" if percent >= 100 else "yellow" if percent >= threshold else "green"
    return Text.assemble((full * filled, colour), (empty * (_BAR - filled), "dim"))


def is_narrow() -> bool:
    return sys.stdout.isatty() and Console().width < _ROOMY


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading in _WHOLE)
    for row in rows:
        table.add_row(*(styled(cell) if isinstance(cell, str) else cell for cell in row))
    console = Console(
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        width=None if sys.stdout.isatty() else 10_000,
    )
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        print(line.rstrip())
