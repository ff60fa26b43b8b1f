"""`forget`: erase sessions from the store's files."""

import glob
import sys
from pathlib import Path

import click

from relay_addon.cli.screen import note, show
from relay_addon.cli.stored import open_store, the_session
from relay_addon.cli.whereabouts import locate
from relay_addon.escapes import one_line
from relay_addon.store import StoreError


def forget_session(prefix: str) -> None:
    location = locate().relay.db
    with open_store(location) as store:
        ids = [session.key.session_id for session in store.sessions(prefix)] if store else []
        if store and not ids:
            # An earlier try may have deleted the rows and then found the file busy.
            store.connection.scrub()
        session_id = the_session(prefix, ids)
        assert store
        _confirm(f"Erase session {session_id}?")
        store.forget([session_id])
    show(one_line(f"Erased session {session_id}."))
    if _damaged_copies(location):
        note("A damaged copy of the store may still hold it; `forget --all` deletes those too.")


def forget_all() -> None:
    location = locate().relay.db
    _confirm("Erase every stored session, handoff and quota reading?")
    with open_store(location) as store:
        try:
            if store:
                store.forget(None)
        except StoreError as error:
            if not (store and error.damaged):
                raise
            store.connection.set_aside()
    for copy in _damaged_copies(location):
        copy.unlink()
    show("Erased every stored session.")


def _confirm(question: str) -> None:
    if sys.stdin.isatty() and not click.confirm(one_line(question), err=True):
        raise click.ClickException("Nothing was erased.")


def _damaged_copies(location: str) -> list[Path]:
    path = Path(location)
    return [] if "://" in location else [*path.parent.glob(f"{glob.escape(path.name)}.damaged-*")]
