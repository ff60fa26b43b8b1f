"""Opening a store: a new one, a busy one, a newer release's and a damaged one."""

import multiprocessing
import stat
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

from relay_addon.handoff.records import SessionState
from relay_addon.store import Record, Store, StoreError
from tests.kit import stores, wait_until
from tests.store.samples import KEY, NOW, STATE, assert_filled, fill

on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("location", ["postgres"], indirect=True)


@on_sqlite
def test_the_folder_and_the_files_are_private(store, location):
    fill(store)
    folder = Path(location).parent
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}
    files = dict.fromkeys(("relay.db", "relay.db-wal", "relay.db-shm"), 0o600)
    assert modes == {"store": 0o700, **files}


@on_postgres
def test_the_short_form_of_the_url_is_the_same_store(store, location):
    fill(store)
    with stores.opened(location.replace("postgresql://", "postgres://")) as same:
        assert_filled(same)


def test_a_locked_store_is_read_and_a_write_to_it_gives_up(store, location):
    fill(store)
    impatient = Store(location, patience=0.01)
    with closing(impatient.connection):
        with stores.locked(location):
            assert_filled(impatient)
            with pytest.raises(StoreError, match="lock") as refusal:
                impatient.save(KEY, STATE, NOW, handoffs=[None])
        assert not refusal.value.damaged
        impatient.save(KEY, STATE, NOW, handoffs=[None])
        assert not impatient.pending(NOW)


def test_a_newer_releases_store_is_refused_and_left_untouched(store, location):
    fill(store)
    stores.sql(location, "INSERT INTO relay_migrations VALUES ('m999_from_the_future')")
    with pytest.raises(StoreError, match="newer release"):
        store.forget(None)  # Over a connection that was open before.
    file = None if "://" in location else Path(location)
    before = file and file.read_bytes()
    for use in (store.quotas, lambda: store.sweep(2 * NOW), lambda: fill(store)):
        with pytest.raises(StoreError, match=r"newer release.*upgrade") as refusal:
            use()
        assert not refusal.value.damaged
    assert before == (file and file.read_bytes())
    stores.sql(location, "DELETE FROM relay_migrations WHERE name LIKE 'm999%'")
    assert_filled(store)


DAMAGE = {
    "no database": lambda data: b"Not a database. " * 100,
    "cut short": lambda data: data[: len(data) // 2],
    "pages overwritten": lambda data: data[:4096] + b"\xaa" * (len(data) - 4096),
    "a garbled text": lambda data: data.replace(b"Half done", b"Half\xff\xfe\xfd\xfc\xfb"),
    "a garbled schema": lambda data: data.replace(b"CREATE TABLE", b"CR\xff\xfeTE TABLE"),
}


@on_sqlite
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_recognised_and_kept_aside(store, location, damage):
    fill(store)
    store.connection.close()
    Path(location).write_bytes(damaged := damage(Path(location).read_bytes()))
    with pytest.raises(StoreError) as refusal:
        store.load(KEY, NOW)
    assert refusal.value.damaged
    assert Path(store.connection.set_aside()).read_bytes() == damaged
    assert not store.sessions()
    fill(store)
    assert_filled(store)


@on_sqlite
def test_no_damaged_copy_overwrites_another(store, location):
    store.quotas()
    for number in range(3):
        store.connection.close()
        Path(location).write_text(f"Damage number {number}. " * 100)
        with pytest.raises(StoreError):
            store.quotas()
        store.connection.set_aside()
        store.quotas()
    assert len({path.read_text() for path in Path(location).parent.glob("*.damaged-*")}) == 3


def count_up(location, field, barrier):
    """As a relay does: a write that fails is tried again."""

    def step():
        with suppress(StoreError):
            base = store.load(KEY, NOW)
            state = replace(base.state, account="a", **{field: getattr(base.state, field) + 1})
            return store.reconcile(KEY, base, Record(state), [], NOW)

    with stores.opened(location) as store:
        barrier.wait()
        for _ in range(50):
            wait_until(step)


def test_processes_that_start_together_on_a_new_store_lose_no_write(store, location):
    fields, context = ("compacted_steps", "summarised_steps"), multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:
        barrier = manager.Barrier(2)
        list(pool.map(count_up, [location] * 2, fields, [barrier] * 2))
    assert store.load(KEY, NOW).state == SessionState(account="a", **dict.fromkeys(fields, 50))
