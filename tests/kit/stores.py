"""Looking into a store from outside, and getting in its way, on either engine."""

import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg2

from relay_addon.store import Store


def connect(location):
    if "://" not in str(location):
        return closing(sqlite3.connect(location, timeout=20, isolation_level=None))
    connection = psycopg2.connect(location)
    connection.autocommit = True
    return closing(connection)


def sql(location, statement):
    with connect(location) as connection:
        (cursor := connection.cursor()).execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def opened(location):
    store = Store(str(location))
    try:
        yield store
    finally:
        store.connection.close()


def pending(location, session=""):
    with opened(location) as store:
        return [handoff for _, handoff in store.pending(time.time(), session)]


def delivered(location, session=""):
    with opened(location) as store:
        return [delivery for _, delivery in store.delivered(session)]


@contextmanager
def locked(location):
    """Another program holds the lock that writing needs."""
    with connect(location) as connection:
        on_server = "BEGIN; LOCK TABLE relay_sessions, context_handoffs IN EXCLUSIVE MODE"
        connection.cursor().execute(on_server if "://" in str(location) else "BEGIN IMMEDIATE")
        yield


def contents(location):
    """The bytes of the store's files. PostgreSQL's write-ahead log is not among them."""
    if "://" not in str(location):
        path = Path(location)
        return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))
    sql(location, "CHECKPOINT")
    files = sql(
        location,
        """SELECT pg_read_binary_file(folder || name, 0, 1000000000, true)
           FROM (SELECT 'base/' || oid || '/' AS folder FROM pg_database
                 WHERE datname = current_database()) AS here, pg_ls_dir(folder) AS name""",
    )
    return b"".join(data or b"" for (data,) in files)
