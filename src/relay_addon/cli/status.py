"""`status`: the relay, each account's quota, and the sessions."""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from relay_addon.cli.screen import counted, relative, show, show_json, utc
from relay_addon.cli.stored import RECENT, open_store
from relay_addon.cli.whereabouts import locate
from relay_addon.handoff.quota import PLAN, Quota, Window
from relay_addon.presence import Relay
from relay_addon.routing.enrolment import enrolled
from relay_addon.settings import DEFAULT_COMBO
from relay_addon.store import AccountQuota, Key, StoredSession
lazy from relay_addon.cli.tables import Cell, bar, show_table, styled


class Account(NamedTuple):
    label: str
    name: str | None
    quotas: list[Quota]

    def __str__(self) -> str:
        return f"{self.name}: {self.label}" if self.name else self.label


def known_accounts(home: Path, readings: Sequence[AccountQuota]) -> dict[str, Account]:
    accounts = {one.account_id: Account(one.label, one.name, []) for one in enrolled(home)}
    for reading in readings:
        account = accounts.setdefault(reading.account, Account(reading.label, None, []))
        account.quotas.append(reading.quota)
    return accounts


def short_name(accounts: Mapping[str, Account], account_id: str) -> str:
    """A label ends in its workspace, which matters only if the address has several."""
    account = accounts.get(account_id)
    if account is None:
        return account_id
    address = account.label.partition(" (")[0]
    shared = sum(other.label.startswith(f"{address} (") for other in accounts.values()) > 1
    return account.name or (account.label if shared else address)


def show_status(as_json: bool) -> None:
    config, relay, running = locate()
    now = time.time()
    with open_store(relay.db) as store:
        accounts = known_accounts(config.home, store.quotas() if store else [])
        sessions = store.sessions() if store else []
        states = store.handoff_states(now) if store else {}
    if as_json:
        show_json(
            {
                "relay": _relay_json(relay) if running else None,
                "accounts": [_account_json(*entry, now) for entry in accounts.items()],
                "sessions": [_session_json(session, states) for session in sessions],
            }
        )
        return
    show(f"The relay is listening on {relay.address}." if running else "No relay is running.")
    if accounts:
        _show_accounts(accounts, config.combos[DEFAULT_COMBO].settings.threshold, now)
    if sessions:
        _show_sessions(sessions, accounts, states, now)
    else:
        show("\nNo sessions yet. Start one with: context-relay exec -- codex")


def _show_accounts(accounts: Mapping[str, Account], threshold: float, now: float) -> None:
    def rows(quota: Quota) -> Iterator[list[Cell]]:
        limit = "" if quota.limit == PLAN else f"{quota.model or quota.limit} "
        for window in quota.windows:
            used = bar(window.used, threshold).append(f" {window.used:3.0f}%")
            yield [limit + window.name, used, _reset(window.resets_at, now)]
        if quota.refused:
            yield [limit, styled("limit reached", "red"), _reset(quota.returns_at, now)]

    table: list[list[Cell]] = []
    for account in accounts.values():
        lines = [row for quota in account.quotas for row in rows(quota)] or [["", "unknown", ""]]
        table += ([str(account) if row is lines[0] else "", *row] for row in lines)
    show("")
    show_table(["Account", "Window", "Quota used", "Resets"], table)


def _reset(resets_at: float | None, now: float) -> str:
    if not resets_at:
        return "unknown"
    if resets_at <= now:
        return "has reset since"
    # Past a year the provider's figure is nonsense, and may be more than the clock can show.
    clock = time.strftime("%a %H:%M ", time.localtime(resets_at)) if resets_at < now + 3e7 else ""
    return f"{clock}({relative(resets_at, now)})"


def _show_sessions(
    sessions: Sequence[StoredSession],
    accounts: Mapping[str, Account],
    states: Mapping[Key, str],
    now: float,
) -> None:
    show("")
    show_table(
        ["Session", "Combo", "Account", "Seen", "Handoff"],
        (
            [*key, short_name(accounts, account), relative(seen_at, now), states.get(key, "none")]
            for key, account, seen_at in sessions[:RECENT]
        ),
    )
    if older := len(sessions[RECENT:]):
        show(f"And {counted(older, 'older session')}; --json lists them all.")


def _relay_json(relay: Relay) -> dict[str, object]:
    return {"address": relay.address, "ca": relay.ca, "pid": relay.pid, "for_exec": relay.for_exec}


def _account_json(account_id: str, account: Account, now: float) -> dict[str, object]:
    limits = [
        {
            "limit": quota.limit,
            "model": quota.model or None,
            "spent": quota.spent(now),
            "read_at": utc(quota.read_at),
            "windows": [_window_json(window) for window in quota.windows],
        }
        for quota in account.quotas
    ]
    return {"account": account_id, "label": account.label, "name": account.name, "limits": limits}


def _window_json(window: Window) -> dict[str, object]:
    return {
        "name": window.name,
        "seconds": window.seconds,
        "used_percent": window.used,
        "resets_at": utc(window.resets_at),
    }


def _session_json(session: StoredSession, states: Mapping[Key, str]) -> dict[str, object]:
    return {
        "session_id": session.key.session_id,
        "combo_name": session.key.combo_name,
        "account": session.account,
        "seen_at": utc(session.seen_at),
        "handoff": states.get(session.key),
    }
