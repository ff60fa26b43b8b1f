"""Output in which stored text stays text."""

import json
import time

import click
lazy import msgspec

from relay_addon.escapes import inert, one_line


def show(text: str) -> None:
    print(inert(text))


def note(text: str) -> None:
    click.echo(f"context-relay: {one_line(text)}", err=True)


def show_json(value: object) -> None:
    # json escapes all but printable ASCII, and msgspec indents many times faster.
    print(msgspec.json.format(json.dumps(value), indent=2))


def utc(seconds: float | None) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if seconds else None


def relative(seconds: float, now: float) -> str:
    """Such as "in 2h 10m" or "5m ago"."""
    hours, minutes = divmod(round(abs(seconds - now) / 60), 60)
    days, hours = divmod(hours, 24)
    if not (days or hours or minutes):
        return "now" if seconds > now else "just now"
    span = f"{days}d {hours}h" if days else f"{hours}h {minutes}m" if hours else f"{minutes}m"
    return f"in {span}" if seconds > now else f"{span} ago"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
