"""What the store keeps, and for how long, on both engines."""

import json

import pytest
from msgspec.structs import replace

from relay_addon.handoff.records import SessionState
from relay_addon.store import Key, Record, StoreError
from tests.kit import stores
from tests.store.samples import (
    DAY,
    DELIVERY,
    HANDOFF,
    KEY,
    NOW,
    QUOTA,
    STATE,
    SUMMARY,
    assert_filled,
    fill,
)

OTHER = Key("other", "work")


def test_every_value_comes_back_as_it_was(store, location):
    fill(store)
    with stores.opened(location) as another:
        assert_filled(another)


def test_the_table_of_handoffs_has_the_documented_columns(store, location):
    fill(store)
    with stores.connect(location) as connection:
        (cursor := connection.cursor()).execute("SELECT * FROM context_handoffs")
        (values,) = cursor.fetchall()
        row = {column[0]: value for column, value in zip(cursor.description, values, strict=True)}
    row |= {name: str(row[name]) for name in ("generated_at", "expires_at")}
    row |= {name: json.loads(row[name]) for name in ("key_decisions", "active_entities")}
    assert row == {
        "session_id": KEY.session_id,
        "combo_name": "work",
        "from_account": "a",
        "summary": SUMMARY.summary,
        "key_decisions": list(SUMMARY.key_decisions),
        "task_progress": SUMMARY.task_progress,
        "active_entities": list(SUMMARY.active_entities),
        "message_count": 30,
        "model": "gpt-5.5",
        "warning_threshold_pct": 0.85,
        "generated_at": "2027-01-15 08:00:00.250000",
        "expires_at": "2027-01-15 13:00:00.250000",
    }


def test_there_is_one_handoff_for_each_session_and_combo(store):
    newer, elsewhere = replace(HANDOFF, model="newer"), KEY._replace(combo_name="default")
    for key, handoff in ((KEY, HANDOFF), (elsewhere, HANDOFF), (KEY, newer)):
        store.save(key, STATE, NOW, handoffs=[handoff])
    assert dict(store.pending(NOW)) == {KEY: newer, elsewhere: HANDOFF}
    store.save(KEY, STATE, NOW, handoffs=[None], deliveries=[DELIVERY])
    assert store.handoff_states(NOW) == {KEY: "delivered", elsewhere: "pending"}


def test_an_expired_handoff_is_never_read_and_is_swept(store, location):
    store.save(KEY, STATE, NOW, handoffs=[HANDOFF])
    end = HANDOFF.expires_at
    store.sweep(end - 0.25)
    assert store.load(KEY, end - 0.25).handoff == HANDOFF
    assert store.load(KEY, end)[:2] == (STATE, None)
    assert not store.pending(end)
    assert not store.handoff_states(end)
    assert stores.sql(location, "SELECT count(*) FROM context_handoffs") == [(1,)]
    store.sweep(end)
    assert stores.sql(location, "SELECT count(*) FROM context_handoffs") == [(0,)]


def test_the_rest_is_swept_after_thirty_idle_days(store):
    fill(store)
    store.save(OTHER, STATE, NOW, deliveries=[DELIVERY])
    unchanged = store.load(OTHER, NOW)
    store.reconcile(OTHER, unchanged, unchanged, [], NOW + DAY)
    store.sweep(NOW + 30 * DAY - 1)
    assert [len(store.sessions()), len(store.delivered()), len(store.quotas())] == [2, 2, 1]
    store.sweep(NOW + 30 * DAY + 1)
    assert [session.key for session in store.sessions()] == [OTHER]
    assert store.delivered() == [(OTHER, DELIVERY)]
    assert not store.quotas()


def test_a_sessions_use_under_one_combo_keeps_no_history_of_another(store):
    fill(store)
    store.save(KEY._replace(combo_name="default"), STATE, NOW + DAY)
    store.sweep(NOW + 30 * DAY + 1)
    assert not store.delivered()


def test_an_older_quota_reading_never_replaces_a_newer(store):
    for age in (5, 0, 9):
        store.save_quota("a", f"{age} s old", replace(QUOTA, read_at=NOW - age))
    assert store.quotas() == [("a", "0 s old", QUOTA)]


def test_a_prefix_is_text_and_no_pattern(store):
    for name in ("a_1", "ab1", "a%1"):
        store.save(Key(name, "work"), STATE, NOW)
    found = {prefix: len(store.sessions(prefix)) for prefix in ("a", "a_", "a%", "%", "'")}
    assert found == {"a": 3, "a_": 1, "a%": 1, "%": 0, "'": 0}


def test_a_nul_in_a_text_does_not_stop_a_write(store):
    state = SessionState(account="a", block="a\0b")
    store.save(
        KEY, state, NOW, handoffs=[replace(HANDOFF, summary=replace(SUMMARY, summary="a\0"))]
    )
    assert store.load(KEY, NOW).state == state
    assert store.load(KEY, NOW).handoff.summary.summary == "a"


def test_a_write_that_fails_half_way_leaves_the_handoff_pending(store, location):
    store.save(KEY, STATE, NOW, handoffs=[HANDOFF])
    before = store.load(KEY, NOW)
    stores.sql(location, "ALTER TABLE relay_deliveries RENAME TO elsewhere")
    with pytest.raises(StoreError, match="relay_deliveries"):
        store.reconcile(KEY, before, Record(SessionState(account="b")), [DELIVERY], NOW)
    assert store.load(KEY, NOW) == before


def test_a_garbled_row_does_not_take_the_others_with_it(store, location):
    fill(store)
    store.save(OTHER, STATE, NOW, deliveries=[DELIVERY])
    for table, column in (("relay_sessions", "state"), ("relay_deliveries", "delivery")):
        stores.sql(location, f"UPDATE {table} SET {column} = '{{' WHERE session_id = 'other'")
    if "://" not in location:  # PostgreSQL checks its times.
        stores.sql(location, "UPDATE context_handoffs SET generated_at = '2027-0x'")
        assert store.load(KEY, NOW).handoff.summary == SUMMARY
    assert store.load(OTHER, NOW).state == SessionState()
    assert store.delivered() == [(KEY, DELIVERY)]


def test_forgotten_text_leaves_the_files(store, location):
    fill(store)
    store.save(OTHER, SessionState(account="a", block="Another block"), NOW)
    assert b"A parser for" in stores.contents(location)
    store.forget([KEY.session_id])
    assert b"A parser for" not in stores.contents(location)
    assert b"Another block" in stores.contents(location)
