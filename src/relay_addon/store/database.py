"""The connection: opened on demand, and opened again after any failure."""

import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import peewee

from relay_addon import journal
from relay_addon.settings import shown
from relay_addon.store import migrations
from relay_addon.store.models import TABLES

# peewee logs every statement with its parameters, and mitmweb shows debug records.
logging.getLogger("peewee").setLevel(logging.INFO)

_FAILURES = (peewee.PeeweeException, sqlite3.Error, OSError, migrations.NewerStore)


class StoreError(Exception):
    """The store cannot be used just now. The message names it and the cause."""

    def __init__(self, location: str, error: Exception) -> None:
        super().__init__(f"The store {shown(location)} cannot be used: {journal.cause(error)}.")
        while hasattr(error, "orig"):
            error = error.orig
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        self.damaged = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Connection:
    """For use by one thread. `patience` is how long to wait for another writer, in seconds."""

    def __init__(self, location: str, patience: float) -> None:
        self.location = location
        self.file = None if "://" in location else Path(location)
        self.db: peewee.Database
        if self.file:
            self.db = peewee.SqliteDatabase(
                location, timeout=patience, pragmas={"synchronous": "normal", "secure_delete": 1}
            )
        else:
            self.db = peewee.PostgresqlDatabase(
                location, connect_timeout=5, tcp_user_timeout=10_000
            )

    @contextmanager
    def using(self) -> Iterator[peewee.Database]:
        try:
            self.db.bind(TABLES)
            if self.db.is_closed():
                self._open()
            yield self.db
        except _FAILURES as error:
            self.close()
            raise StoreError(self.location, error) from error

    def _open(self) -> None:
        if self.file and not self.file.exists():
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.file.touch(mode=0o600)
        self.db.connect()
        due = migrations.due(self.db)
        if due and self.file:
            self.file.chmod(0o600)
            self.db.execute_sql("PRAGMA journal_mode=wal")
        for migration in due:
            migrations.apply(self.db, migration)

    def close(self) -> None:
        with suppress(*_FAILURES):
            self.db.close()

    def check(self) -> None:
        """Read all of a file, since damage otherwise shows only when a query runs into it."""
        with self.using() as db:
            if (
                self.file
                and (found := db.execute_sql("PRAGMA quick_check(1)").fetchone()[0]) != "ok"
            ):
                error = sqlite3.DatabaseError(found)
                error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
                raise error

    def set_aside(self) -> str:
        """Rename a damaged file, so that the next use starts a new one."""
        aside = f"{self.location}.damaged-{time.strftime('%Y%m%d-%H%M%S')}"
        for suffix in ("-shm", "-wal", ""):
            with suppress(FileNotFoundError):
                Path(self.location + suffix).rename(aside + suffix)
        return aside

    def scrub(self) -> None:
        """Rewrite the files, in which deleted rows would otherwise linger."""
        with self.using() as db:
            if not self.file:
                db.execute_sql("VACUUM FULL " + ", ".join(t._meta.table_name for t in TABLES))
                return
            db.execute_sql("VACUUM")
            busy, *_ = db.execute_sql("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if busy:
                raise OSError("another program is reading it, so erased text lingers; try again")
