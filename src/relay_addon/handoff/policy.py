"""When a summary is written and when a block is given."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from msgspec.structs import replace

from relay_addon.handoff.block import render_block
from relay_addon.handoff.ledger import Ledger, goes_on_from, read_ledger
from relay_addon.handoff.quota import CUTOFF, Quota
from relay_addon.handoff.records import Delivery, Handoff, SessionState
from relay_addon.handoff.summary import Summary
from relay_addon.handoff.transcript import Entry

_SUMMARIES_KEPT = 3
_MAX_STALE = 32


def wants_summary(quota: Quota, threshold: float) -> bool:
    return quota.reached(threshold) and not quota.reached(CUTOFF) and not quota.refused


def back_off(failures: int) -> float:
    """Seconds until a summary is tried again."""
    return float(min(5 * 2 ** min(failures, 10), 600))


def steps(state: SessionState, entries: Iterable[Entry]) -> int:
    """How many messages and tool calls the session has had, across its compactions."""
    count = 0
    for entry in entries:
        if entry.kind == "compaction":
            count = 0
        elif entry.kind in ("request", "answer", "call"):
            count += 1
    return state.compacted_steps + count


def last_account(state: SessionState, handoff: Handoff | None) -> str:
    return state.account or (handoff.from_account if handoff else state.refused_by)


def foreign(state: SessionState, last: str, account: str, encrypted: Iterable[str]) -> set[str]:
    """The encrypted items that `account` did not make, as far as the relay can tell."""
    return {digest for digest in encrypted if state.makers.get(digest, last) != account}


def after_rejection(
    state: SessionState, last: str, account: str, sent: Set[str]
) -> SessionState | None:
    """The state once `account` has rejected encrypted items. None if it was sent none."""
    if not sent:
        return None
    rejected = foreign(state, last, account, sent) or sent
    removed = state.removed.get(account, frozenset()).union(rejected)
    return replace(state, removed={**state.removed, account: removed}, owed=True)


def inherit(state: SessionState, parent: SessionState, encrypted: Iterable[str]) -> SessionState:
    """A subagent starts with items of its parent's, such as its task, whose makers that knows."""
    makers = {digest: parent.makers.get(digest, parent.account) for digest in encrypted}
    return replace(state, makers=makers, summaries=parent.summaries, ledger=parent.ledger)


def fork(parent: SessionState, entries: Iterable[Entry]) -> SessionState:
    """A fork is the same conversation, but one from an earlier point has not done later work."""
    if goes_on_from(parent.ledger, entries):
        return replace(parent, resume_id="", billed_at=0)
    return SessionState(
        account=parent.account,
        limit=parent.limit,
        makers=parent.makers,
        removed=parent.removed,
        owed=bool(parent.removed),
    )


def with_stale(state: SessionState, digests: Iterable[str]) -> SessionState:
    return replace(state, stale=tuple(dict.fromkeys((*digests, *state.stale)))[:_MAX_STALE])


def known_summaries(state: SessionState, handoff: Handoff | None) -> tuple[Summary, ...]:
    newest = (handoff.summary,) if handoff else ()
    return tuple(dict.fromkeys((*newest, *state.summaries)))[:_SUMMARIES_KEPT]


class Switch(NamedTuple):
    """What becomes of a session once its request to `account` completes."""

    account: str
    makers: dict[str, str]
    removed: frozenset[str]
    ledger: Ledger
    delivery: Delivery | None


def plan_switch(
    state: SessionState,
    handoff: Handoff | None,
    *,
    account: str,
    old_quota: Quota,
    threshold: float,
    entries: Sequence[Entry],
    encrypted: Mapping[str, str],
    drop_foreign: bool,
) -> Switch:
    """For a request that goes to another account than the last, or that lost items."""
    last = last_account(state, handoff)
    makers = {digest: state.makers.get(digest, last) for digest in encrypted}
    removed = state.removed.get(account, frozenset())
    if drop_foreign:
        removed |= foreign(state, last, account, encrypted)
    lost = tuple(kind for digest, kind in encrypted.items() if digest in removed)

    moved = last not in ("", account)
    # A session that was refused from its very first request has nothing to hand over.
    begun = state.account or handoff or any(e.kind not in _PROMPT for e in entries)
    refused = moved and begun and (state.refused_by == last or old_quota.refused)
    low = moved and begun and old_quota.reached(threshold)
    if not (lost or refused or low or (moved and handoff and handoff.from_account != account)):
        return Switch(account, makers, removed, state.ledger, None)

    reason = _reason(moved, bool(refused), old_quota if low else None, lost)
    ledger = read_ledger(entries, state.ledger)
    count = handoff.message_count if handoff else sum(e.kind in _MESSAGES for e in entries)
    block = render_block(reason, ledger, known_summaries(state, handoff), count)
    delivery = Delivery(last, account, reason, block, lost, handoff)
    return Switch(account, makers, removed, ledger, delivery)


_PROMPT = ("request", "context", "system")
_MESSAGES = ("request", "answer")


def _reason(moved: bool, refused: bool, low: Quota | None, lost: Sequence[str]) -> str:
    sentences = []
    if refused:
        sentences.append("The session moved because the previous account hit its usage limit.")
    elif low:
        sentences.append(f"The session moved when the previous account had used {low}.")
    elif moved:
        sentences.append("The session moved to another account.")
    if lost:
        sentences.append(
            f"Removed from the history, as this account cannot read them: {tally(lost)}."
        )
    return " ".join(sentences)


def tally(kinds: Sequence[str]) -> str:
    counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in sorted(set(kinds))[:5])
    return f"{len(kinds)} encrypted item{'s' * (len(kinds) != 1)} ({counts})"


def after_switch(state: SessionState, switch: Switch) -> SessionState:
    removed = {**state.removed, switch.account: switch.removed}
    state = replace(
        state,
        account=switch.account,
        makers=switch.makers,
        removed={account: digests for account, digests in removed.items() if digests},
        owed=False,
    )
    if switch.delivery is None:
        return state
    summaries = known_summaries(state, switch.delivery.handoff)
    return replace(state, block=switch.delivery.block, ledger=switch.ledger, summaries=summaries)


def after_compaction(
    state: SessionState, ledger: Ledger, steps: int, lasting: Set[str]
) -> SessionState:
    """The compaction has absorbed the kept block, and every encrypted item but the `lasting`."""
    removed = {account: digests & lasting for account, digests in state.removed.items()}
    removed = {account: frozenset(digests) for account, digests in removed.items() if digests}
    return replace(state, ledger=ledger, compacted_steps=steps, block="", removed=removed)
