"""`handoffs`: the summaries that wait for a switch, and the blocks that were delivered."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from relay_addon.cli.screen import relative, show, show_json, utc
from relay_addon.cli.status import Account, known_accounts, short_name
from relay_addon.cli.stored import RECENT, open_store, the_session
from relay_addon.cli.whereabouts import locate
from relay_addon.escapes import one_line
from relay_addon.handoff.records import Delivery, Handoff
from relay_addon.store import Key, Store
lazy from relay_addon.cli.tables import is_narrow, show_table
lazy from relay_addon.pages import summary_sections


class Entry(NamedTuple):
    key: Key
    at: float
    from_account: str
    handoff: Handoff | None
    delivery: Delivery | None

    @property
    def state(self) -> str:
        return "delivered" if self.delivery else "pending"


def show_handoffs(prefix: str | None, as_json: bool) -> None:
    config, relay, _ = locate()
    now = time.time()
    with open_store(relay.db) as store:
        most = None if as_json or prefix else RECENT + 1
        entries = _entries(store, now, prefix or "", most) if store else []
        accounts = known_accounts(config.home, store.quotas() if store else [])
        if prefix:
            ids = [entry.key.session_id for entry in entries]
            known = [session.key.session_id for session in store.sessions(prefix)] if store else []
            chosen = the_session(prefix, ids if ids and prefix not in known else known)
            entries = [entry for entry in entries if entry.key.session_id == chosen]
    if as_json:
        show_json([_json(entry) for entry in entries])
    elif not entries:
        show("That session has no handoff." if prefix else "No handoffs yet.")
    elif prefix:
        show("\n\n".join("\n".join(_reading(entry, accounts, now)) for entry in entries))
    else:
        _show_list(entries, accounts, now)


def _entries(store: Store, now: float, prefix: str, most: int | None) -> list[Entry]:
    pending = (
        Entry(key, handoff.generated_at, handoff.from_account, handoff, None)
        for key, handoff in store.pending(now, prefix, most)
    )
    delivered = (
        Entry(key, delivery.delivered_at, delivery.from_account, delivery.handoff, delivery)
        for key, delivery in store.delivered(prefix, most)
    )
    return sorted([*pending, *delivered], key=lambda entry: entry.at, reverse=True)


def _show_list(entries: Sequence[Entry], accounts: Mapping[str, Account], now: float) -> None:
    def row(entry: Entry) -> list[str]:
        route = _route(entry, accounts)
        text = entry.handoff.summary.summary if entry.handoff else "(the ledger alone)"
        excerpt = text if len(text) <= 40 else f"{text[:37]}..."
        return [entry.key.session_id, entry.state, relative(entry.at, now), route, excerpt]

    headings = ["Session", "State", "When", "Accounts", *([] if is_narrow() else ["Summary"])]
    show_table(headings, (row(entry)[: len(headings)] for entry in entries[:RECENT]))
    more = "Older ones are in --json. " if entries[RECENT:] else ""
    show(f"{more}Read one with: context-relay handoffs ID")


def _route(entry: Entry, accounts: Mapping[str, Account]) -> str:
    source = f"from {short_name(accounts, entry.from_account) or 'an unknown account'}"
    to = entry.delivery and short_name(accounts, entry.delivery.to_account)
    return f"{source} to {to}" if to else source


def _reading(entry: Entry, accounts: Mapping[str, Account], now: float) -> Iterator[str]:
    yield one_line(f"Session {entry.key.session_id}, combo {entry.key.combo_name}")
    if delivery := entry.delivery:
        yield one_line(f"Handoff delivered {relative(entry.at, now)}, {_route(entry, accounts)}")
        if removed := Counter(delivery.removed):
            yield one_line("Removed: " + ", ".join(f"{n} {kind}" for kind, n in removed.items()))
        yield f"\n{delivery.block}"
    elif handoff := entry.handoff:
        yield one_line(
            f"Handoff pending, {_route(entry, accounts)}; written {relative(entry.at, now)} "
            f"by {handoff.model}, expires {relative(handoff.expires_at, now)}"
        )
        sections = summary_sections(handoff.summary).items()
        yield from (f"\n{heading}:\n{text}" for heading, text in sections if text)


def _json(entry: Entry) -> dict[str, object]:
    handoff, delivery = entry.handoff, entry.delivery
    return {
        "state": entry.state,
        "session_id": entry.key.session_id,
        "combo_name": entry.key.combo_name,
        "from_account": entry.from_account,
        "summary": handoff.summary.summary if handoff else "",
        "key_decisions": handoff.summary.key_decisions if handoff else (),
        "task_progress": handoff.summary.task_progress if handoff else "",
        "active_entities": handoff.summary.active_entities if handoff else (),
        "message_count": handoff and handoff.message_count,
        "model": handoff and handoff.model,
        "warning_threshold_pct": handoff and round(handoff.threshold / 100, 8),
        "generated_at": handoff and utc(handoff.generated_at),
        "expires_at": handoff and utc(handoff.expires_at),
        "to_account": delivery and delivery.to_account,
        "reason": delivery and delivery.reason,
        "removed": delivery and delivery.removed,
        "block": delivery and delivery.block,
        "delivered_at": delivery and utc(delivery.delivered_at),
    }
