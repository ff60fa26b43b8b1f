"""What becomes of a session that both a relay and somebody else have changed."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import astuple

from relay_addon.handoff.records import Delivery, Handoff, SessionState

UNKNOWN = SessionState()
"""The state of a session that is not stored."""


class Record(NamedTuple):
    state: SessionState = UNKNOWN
    handoff: Handoff | None = None
    source: object = None
    """The store that it was read from. One that replaces a damaged store is another."""


def merge(base: Record, mine: Record, theirs: Record, unsaved: Sequence[Delivery] = ()) -> Record:
    """Apply the changes from `base` to `mine` to what the store holds now."""
    if base.source is not theirs.source:
        base = Record()
    if theirs.state == UNKNOWN != base.state:
        return theirs  # The user has had it forgotten, so it must not come back from memory.
    newer = [mine.handoff] if mine.handoff != base.handoff else []

    if theirs.state.account in (base.state.account, mine.state.account):
        fields = zip(astuple(base.state), astuple(mine.state), astuple(theirs.state), strict=True)
        state = SessionState(*(own if now == old else now for old, own, now in fields))
        if newer == [None] and theirs.state.account == base.state.account:
            return Record(state, None, theirs.source)  # This relay has delivered it.
    else:
        # It is on an account that this relay knew nothing of, so the switch is still to be made.
        state = theirs.state
        newer += [delivery.handoff for delivery in unsaved]

    handoff = next((h for h in newer if h and h.from_account == state.account), theirs.handoff)
    if handoff and state.account not in (theirs.state.account, handoff.from_account):
        handoff = None  # It arrived after the switch.
    return Record(state, handoff, theirs.source)
