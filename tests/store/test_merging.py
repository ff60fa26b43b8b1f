"""Two relays change one session, each from what it last read."""

import pytest
from msgspec.structs import replace

from relay_addon.handoff.records import SessionState
from relay_addon.store import Record, merge
from tests.store.samples import DELIVERY, HANDOFF, KEY, NOW

ON_A, ON_B, ON_C = (SessionState(account=name) for name in "abc")
WITH_BLOCK = replace(ON_B, block="block")
NEWER = replace(HANDOFF, model="newer")
NOTHING = Record()

CASES = {
    "changes to different fields are both kept": (
        Record(ON_A),
        Record(replace(ON_A, tip="mine")),
        Record(replace(ON_A, owed=True), HANDOFF),
        Record(replace(ON_A, tip="mine", owed=True), HANDOFF),
    ),
    "a delivery consumes even a summary that has replaced it": (
        Record(ON_A, HANDOFF),
        Record(WITH_BLOCK),
        Record(ON_A, NEWER),
        Record(WITH_BLOCK),
    ),
    "a switch discards a summary that it never saw": (
        Record(ON_A),
        Record(WITH_BLOCK),
        Record(ON_A, HANDOFF),
        Record(WITH_BLOCK),
    ),
    "a summary that arrives after the other's switch is discarded": (
        Record(ON_A),
        Record(ON_A, HANDOFF),
        Record(WITH_BLOCK),
        Record(WITH_BLOCK),
    ),
    "a handoff that the other has delivered does not come back": (
        Record(ON_A, HANDOFF),
        Record(replace(ON_A, tip="mine"), HANDOFF),
        Record(WITH_BLOCK),
        Record(WITH_BLOCK),
    ),
    "a turn served without the store leaves the switch still to be made": (
        NOTHING,
        Record(ON_B),
        Record(ON_A, HANDOFF),
        Record(ON_A, HANDOFF),
    ),
    "a turn served without the store does not lose the kept block": (
        NOTHING,
        Record(ON_B),
        Record(WITH_BLOCK),
        Record(WITH_BLOCK),
    ),
    "of two switches the stored one stands": (
        Record(ON_A, HANDOFF),
        Record(ON_C),
        Record(WITH_BLOCK),
        Record(WITH_BLOCK),
    ),
    "a forgotten session stays forgotten": (
        Record(ON_A),
        Record(ON_A, HANDOFF),
        NOTHING,
        NOTHING,
    ),
    "a new store gets all that memory holds": (
        Record(ON_A, HANDOFF, "old"),
        Record(ON_A, HANDOFF),
        Record(source="new"),
        Record(ON_A, HANDOFF, "new"),
    ),
}


@pytest.mark.parametrize(("base", "mine", "theirs", "expected"), CASES.values(), ids=CASES)
def test_merge(base, mine, theirs, expected):
    assert merge(base, mine, theirs) == expected


def test_a_write_that_is_repeated_delivers_once(store):
    """The connection may fail after the commit, and before its answer."""
    store.save(KEY, ON_A, NOW, handoffs=[HANDOFF])
    base = store.load(KEY, NOW)
    for _ in range(2):
        store.reconcile(KEY, base, Record(WITH_BLOCK), [DELIVERY], NOW)
    assert store.load(KEY, NOW)[:2] == (WITH_BLOCK, None)
    assert store.delivered() == [(KEY, DELIVERY)]


def test_a_forgotten_session_gets_no_delivery_either(store):
    store.save(KEY, ON_A, NOW, handoffs=[HANDOFF])
    base = store.load(KEY, NOW)
    store.forget([KEY.session_id])
    store.reconcile(KEY, base, Record(WITH_BLOCK), [DELIVERY], NOW)
    assert (store.sessions(), store.delivered()) == ([], [])
