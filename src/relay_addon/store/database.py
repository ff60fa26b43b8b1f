"""The connection: opened on demand, and opened again after any failure."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import peewee

from relay_addon import journal
from relay_addon.settings import shown
from relay_addon.store import migrations
from relay_addon.store.models import TABLES

# peewee logs every statement with its parameters, and mitmweb shows debug records.
logging.getLogger("peewee").setLevel(logging.INFO)

_COMPANIONS = ("-shm", "-wal")
_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_FAILURES = (
    peewee.PeeweeException,
    sqlite3.Error,
    OSError,
    UnicodeDecodeError,
    migrations.NewerStore,
)


class StoreError(Exception):
    """The store cannot be used just now. The message names it and the cause."""

    def __init__(self, location: str, error: Exception) -> None:
        # The first failure is the cause: a rollback that follows it often fails too.
        while isinstance(error.__context__, _FAILURES):
            error = error.__context__
        super().__init__(f"The store {shown(location)} cannot be used: {journal.cause(error)}.")
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        # SQLite does not check its texts, so it is Python that finds a garbled one.
        garbled = isinstance(error, UnicodeDecodeError) or "Could not decode to UTF-8" in str(error)
        # A damaged store is set aside and later deleted, which a mistyped path must not lead to.
        headless = code == sqlite3.SQLITE_NOTADB and location.endswith(_SUFFIXES)
        self.damaged = garbled or headless or code == sqlite3.SQLITE_CORRUPT


class Connection:
    """For use by one thread. `patience` is how long to wait for another writer, in seconds."""

    def __init__(self, location: str, patience: float) -> None:
        self.location = location
        self.file = None if "://" in location else Path(location)
        self.identity = object()
        """Changes when another store has taken the place of this one."""
        self._inode: int | None = None
        self._patience = patience
        self.db: peewee.Database
        if self.file:
            self.db = peewee.SqliteDatabase(
                location, timeout=patience, pragmas={"synchronous": "normal", "secure_delete": 1}
            )
        else:
            # peewee would take the short form, postgres://, for the name of a local database.
            url = f"postgresql://{location.partition('://')[2]}"
            self.db = peewee.PostgresqlDatabase(
                url, connect_timeout=5, keepalives_idle=5, tcp_user_timeout=10_000
            )

    @contextmanager
    def using(self) -> Iterator[peewee.Database]:
        if self.db.in_transaction():
            yield self.db
            return
        try:
            self.db.bind(TABLES)
            if self._was_replaced():
                self.close()
            if self.db.is_closed():
                self._open()
            yield self.db
        except _FAILURES as error:
            self.close()
            raise StoreError(self.location, error) from error

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction, or a part of the one that is open."""
        with self.using() as db:
            if db.in_transaction():
                yield
                return
            migrations.due(db)  # A newer relay may have migrated it since it was opened.
            with db.transaction():
                if not self.file:
                    # A relay that falls asleep in mid-write must not hold up the others.
                    db.execute_sql(
                        "SET LOCAL lock_timeout = %s; "
                        "SET LOCAL idle_in_transaction_session_timeout = '10s'",
                        (round(self._patience * 1000),),
                    )
                yield

    def _inode_now(self) -> int | None:
        return self.file.stat().st_ino if self.file and self.file.exists() else None

    def _was_replaced(self) -> bool:
        """By another relay that found it damaged, or by the user."""
        return self._inode != self._inode_now()

    def _open(self) -> None:
        if self.file and not self.file.exists():
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.file.touch(mode=0o600)
        if self._was_replaced():
            self._inode, self.identity = self._inode_now(), object()
        for suffix in _COMPANIONS if self.file else ():
            # Made while the file was read-only, they would keep it so for good.
            with suppress(OSError):
                Path(self.location + suffix).chmod(0o600)
        self.db.connect()
        due = migrations.due(self.db)
        if due == migrations.MIGRATIONS:
            self.identity = object()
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

    def set_aside(self) -> str | None:
        """Rename a damaged file, so that the next use starts a new one. None if that is done."""
        if not self.file or self._was_replaced():
            return None
        aside = f"{self.location}.damaged-{datetime.now():%Y%m%d-%H%M%S-%f}"
        for suffix in (*_COMPANIONS, ""):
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
