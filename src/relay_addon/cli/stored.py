"""The store, as the commands open it, and the sessions that an id's prefix names."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from relay_addon.store import Store, StoreError

RECENT = 20
"""Rows in a table for people. `--json` has them all."""


@contextmanager
def open_store(location: str) -> Iterator[Store | None]:
    """None when there is no store yet: looking must not make one."""
    if "://" not in location and not Path(location).exists():
        yield None
        return
    store = Store(location)
    try:
        yield store
    except StoreError as error:
        raise click.ClickException(str(error)) from error
    finally:
        store.connection.close()


def the_session(prefix: str, matches: Iterable[str]) -> str:
    ids = list(dict.fromkeys(matches))
    if prefix in ids:
        return prefix
    if not ids:
        raise click.ClickException(f"No stored session has an id that starts with {prefix}.")
    if len(ids) > 1:
        some = ", ".join(ids[:3]) + (", ..." if ids[3:] else "")
        raise click.ClickException(
            f"{prefix} is ambiguous: it starts {len(ids)} ids ({some}). Give more of the id."
        )
    return ids[0]
