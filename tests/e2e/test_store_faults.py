"""Turns go on whatever ails the store, and it catches up when it is well again."""

import os
import resource
from contextlib import contextmanager

import psutil
import pytest

from tests.kit import stores, summary, wait_until

WARNING = "The store .* cannot be used"


def summarised(backend, relay, client, text):
    backend.on_summary = summary(text)
    user = client(relay, backend.accounts.get("a") or backend.login("a", used=88))
    assert user.run("Write a parser").clean
    relay.wait_for_log(f"Summary stored for session {user.thread_id}")
    return user


def block_after_switch(backend, user):
    assert user.sign_in(backend.accounts.get("b") or backend.login("b")).resume("Go on").clean
    (block,) = backend.served[-1].blocks
    return block


@contextmanager
def locked(relay):
    with stores.locked(relay.home / "relay.db"):
        yield "locked"


@contextmanager
def full(relay):
    """A disk with room for the log's few lines and for no page, which needs no root to arrange."""
    process = psutil.Process(relay.process.pid)
    usual = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (4096, usual[1]))
    yield "disk"
    process.rlimit(resource.RLIMIT_FSIZE, usual)


@contextmanager
def read_only(relay):
    relay.stop()
    (relay.home / "relay.db").chmod(0o400)
    if os.geteuid() == 0:
        relay.prefix = "setpriv", "--bounding-set=-dac_override"
    relay.start()
    yield "readonly"
    (relay.home / "relay.db").chmod(0o600)


@pytest.mark.parametrize("trouble", [locked, full, read_only])
def test_a_store_that_takes_no_write(backend, relay, client, trouble):
    db = relay.home / "relay.db"
    before = summarised(backend, relay, client, "Stored before.")
    wait_until(lambda: stores.pending(db))
    with trouble(relay) as cause:
        assert "Stored before." in block_after_switch(backend, before)
        during = summarised(backend, relay, client, "Written meanwhile.")
        assert cause in relay.wait_for_log(WARNING)
        assert "Stored before." in block_after_switch(backend, before)
    relay.wait_for_log("The store works again")
    assert len(relay.log_lines(WARNING)) == len(relay.log_lines("Handoff delivered")) == 1
    assert len(stores.delivered(db)) == 1
    assert not stores.pending(db, before.thread_id)
    relay.restart()
    assert "Written meanwhile." in block_after_switch(backend, during)


def test_a_damaged_store_is_kept_aside_at_the_start(backend, make_relay, client):
    relay = make_relay()
    (relay.home / "relay.db").write_bytes(damaged := b"Not a database. " * 1000)
    user = summarised(backend, relay.start(), client, "In the new store.")
    (aside,) = relay.home.glob("relay.db.damaged-*")
    assert aside.read_bytes() == damaged
    assert str(aside) in relay.wait_for_log("The store is damaged")
    relay.restart()
    assert "In the new store." in block_after_switch(backend, user)


@pytest.mark.parametrize("mishap", ["damaged", "deleted"])
def test_a_new_store_gets_the_handoffs_that_the_relay_remembers(backend, relay, client, mishap):
    db = relay.home / "relay.db"
    idle = summarised(backend, relay, client, "Of an idle session.")
    wait_until(lambda: stores.pending(db))
    if mishap == "deleted":
        db.unlink()
    else:
        # The row is written so that the relay's connection drops the pages that it has cached.
        stores.sql(db, "UPDATE relay_quotas SET label = 'a'")
        wait_until(lambda: stores.sql(db, "PRAGMA wal_checkpoint(TRUNCATE)")[0][0] == 0)
        db.write_bytes(b"\xaa" * db.stat().st_size)
    summarised(backend, relay, client, "Of a later session.")
    assert len(relay.log_lines("The store is damaged")) == (mishap == "damaged")
    relay.restart()
    assert "Of an idle session." in block_after_switch(backend, idle)


def test_a_newer_releases_store_is_left_untouched(backend, make_relay, client):
    relay = make_relay()
    with stores.opened(db := relay.home / "relay.db") as store:
        store.quotas()
    stores.sql(db, "INSERT INTO relay_migrations VALUES ('m999_from_the_future')")
    before = db.read_bytes()
    user = summarised(backend, relay.start(), client, "Kept in memory.")
    assert "Kept in memory." in block_after_switch(backend, user)
    relay.stop()
    (line,) = relay.log_lines(WARNING)
    assert "newer release" in line
    assert db.read_bytes() == before
    assert not stores.sql(db, "SELECT * FROM relay_sessions")
