"""Every read and write of the store, as values in and values out."""

import json
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any, NamedTuple

import msgspec
from peewee import Expression, Tuple, chunked

from relay_addon.handoff.quota import Quota
from relay_addon.handoff.records import Delivery, Handoff, SessionState
from relay_addon.handoff.summary import Summary
from relay_addon.store.database import Connection
from relay_addon.store.merging import UNKNOWN, Record, merge
from relay_addon.store.models import (
    SESSION_TABLES,
    TABLES,
    DeliveryRow,
    HandoffRow,
    OfSession,
    QuotaRow,
    SessionRow,
)

IDLE_LIFE = 30 * 86400


class Key(NamedTuple):
    session_id: str
    combo_name: str


class StoredSession(NamedTuple):
    key: Key
    account: str
    seen_at: float


class StoredHandoff(NamedTuple):
    key: Key
    handoff: Handoff


class AccountQuota(NamedTuple):
    account: str
    label: str
    quota: Quota


class Store:
    """Each method raises StoreError when the store cannot be used, and tries afresh next time."""

    def __init__(self, location: str, patience: float = 5) -> None:
        self.connection = Connection(location, patience)

    def load(self, key: Key, now: float) -> Record:
        with self.connection.using():
            # In this order: a switch that lands in between then shows as done, not as lost.
            handoff = HandoffRow.get_or_none(_is(HandoffRow, key), _unexpired(now))
            row = SessionRow.get_or_none(_is(SessionRow, key))
        state = _decode(row.state, SessionState) if row else None
        pending = _handoff(handoff) if handoff else None
        return Record(state or UNKNOWN, pending, self.connection.identity)

    def find_by_tip(self, combo_name: str, tips: Iterable[str]) -> dict[str, str]:
        """The ids of the sessions whose history ends at one of these fingerprints."""
        found: dict[str, str] = {}
        with self.connection.using():
            for batch in chunked(tips, 500):
                query = SessionRow.select(SessionRow.tip, SessionRow.session_id)
                query = query.where(SessionRow.combo_name == combo_name, SessionRow.tip.in_(batch))
                found |= {row.tip: row.session_id for row in query.order_by(SessionRow.seen_at)}
        return found

    def save(
        self,
        key: Key,
        state: SessionState,
        now: float,
        *,
        handoffs: Sequence[Handoff | None] = (),
        deliveries: Sequence[Delivery] = (),
    ) -> None:
        """Write a session in one transaction, so that a handoff is either pending or delivered.

        The last of `handoffs` replaces the pending one, and None deletes it.
        """
        values = {
            "account": state.account,
            "tip": state.tip,
            "state": _encode(state),
            "seen_at": _time(now),
        }
        with self.connection.writing():
            # No upsert: of two relays that bring the same new session, one must fail and merge.
            if not SessionRow.update(**values).where(_is(SessionRow, key)).execute():
                SessionRow.insert(**key._asdict(), **values).execute()
            for handoff in handoffs[-1:]:
                HandoffRow.delete().where(_is(HandoffRow, key)).execute()
                if handoff:
                    HandoffRow.insert(**key._asdict(), **_columns(handoff)).execute()
            for delivery in deliveries:
                DeliveryRow.insert(
                    **key._asdict(),
                    delivered_at=_time(delivery.delivered_at),
                    delivery=_encode(delivery),
                ).on_conflict_ignore().execute()

    def reconcile(
        self, key: Key, base: Record, mine: Record, deliveries: Sequence[Delivery], now: float
    ) -> Record:
        """Save a relay's changes since `base` without undoing anybody else's."""
        with self.connection.writing():
            # First, because it also locks the row against other relays.
            SessionRow.update(seen_at=_time(now)).where(_is(SessionRow, key)).execute()
            theirs = self.load(key, now)
            merged = merge(base, mine, theirs, deliveries)
            if merged != theirs or (deliveries and merged.state != UNKNOWN):
                handoffs = [merged.handoff] if merged.handoff != theirs.handoff else []
                self.save(key, merged.state, now, handoffs=handoffs, deliveries=deliveries)
        return merged

    def save_quota(self, account: str, label: str, quota: Quota) -> None:
        values = {"label": label, "quota": _encode(quota), "seen_at": _time(quota.read_at)}
        with self.connection.writing():
            QuotaRow.insert(account=account, limit_name=quota.limit, **values).on_conflict(
                conflict_target=[QuotaRow.account, QuotaRow.limit_name],
                update=values,
                where=QuotaRow.seen_at <= values["seen_at"],
            ).execute()

    def quotas(self) -> list[AccountQuota]:
        with self.connection.using():
            rows = list(QuotaRow.select().order_by(QuotaRow.label, QuotaRow.limit_name))
        return [AccountQuota(r.account, r.label, _decode(r.quota, Quota) or Quota()) for r in rows]

    def sessions(self, prefix: str = "", since: float = 0) -> list[StoredSession]:
        """Most recently used first."""
        query = SessionRow.select(
            SessionRow.session_id, SessionRow.combo_name, SessionRow.account, SessionRow.seen_at
        ).where(SessionRow.seen_at >= _time(since), SessionRow.session_id.startswith(prefix))
        with self.connection.using() as db:
            # The bare cursor: peewee's row conversion is most of the time for thousands of rows.
            rows = db.execute(query.order_by(SessionRow.seen_at.desc())).fetchall()
        return [StoredSession(Key(*row[:2]), row[2], _seconds(row[3])) for row in rows]

    def pending(self, now: float, prefix: str = "", most: int | None = None) -> list[StoredHandoff]:
        """Newest first."""
        query = HandoffRow.select().where(_unexpired(now), HandoffRow.session_id.startswith(prefix))
        with self.connection.using() as db:
            cursor = db.execute(query.order_by(HandoffRow.generated_at.desc()).limit(most))
            names = [column[0] for column in cursor.description]
            rows = [SimpleNamespace(**dict(zip(names, row, strict=True))) for row in cursor]
        return [StoredHandoff(Key(row.session_id, row.combo_name), _handoff(row)) for row in rows]

    def handoff_states(self, now: float) -> dict[Key, str]:
        """For each session that has a handoff: "pending", or else "delivered"."""
        queries = {
            "delivered": DeliveryRow.select(DeliveryRow.session_id, DeliveryRow.combo_name),
            "pending": HandoffRow.select(HandoffRow.session_id, HandoffRow.combo_name).where(
                _unexpired(now)
            ),
        }
        with self.connection.using() as db:
            return {Key(*row): state for state, rows in queries.items() for row in db.execute(rows)}

    def delivered(self, prefix: str = "", most: int | None = None) -> list[tuple[Key, Delivery]]:
        """Newest first."""
        query = DeliveryRow.select(
            DeliveryRow.session_id, DeliveryRow.combo_name, DeliveryRow.delivery
        ).where(DeliveryRow.session_id.startswith(prefix))
        with self.connection.using() as db:
            rows = db.execute(
                query.order_by(DeliveryRow.delivered_at.desc()).limit(most)
            ).fetchall()
        return [(Key(*row[:2]), found) for row in rows if (found := _decode(row[2], Delivery))]

    def sweep(self, now: float) -> None:
        idle = _time(now - IDLE_LIFE)
        in_use = SessionRow.select(SessionRow.session_id, SessionRow.combo_name)
        owner = Tuple(DeliveryRow.session_id, DeliveryRow.combo_name)
        with self.connection.writing():
            HandoffRow.delete().where(~_unexpired(now)).execute()
            QuotaRow.delete().where(QuotaRow.seen_at < idle).execute()
            SessionRow.delete().where(SessionRow.seen_at < idle).execute()
            DeliveryRow.delete().where(owner.not_in(in_use)).execute()

    def forget(self, session_ids: Collection[str] | None) -> None:
        """Erase these sessions, or with None everything, from the store's files."""
        with self.connection.writing():
            if session_ids is None:
                for table in TABLES:
                    table.delete().execute()
            else:
                for owned in SESSION_TABLES:
                    owned.delete().where(owned.session_id.in_(list(session_ids))).execute()
        self.connection.scrub()


def _is(table: type[OfSession], key: Key) -> Expression:
    return (table.session_id == key.session_id) & (table.combo_name == key.combo_name)


def _unexpired(now: float) -> Expression:
    return HandoffRow.expires_at > _time(now)


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)


def _seconds(time: datetime | str) -> float:
    """0 for a damaged one."""
    try:
        return datetime.fromisoformat(str(time)).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return 0


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _decode[T](text: str, kind: type[T]) -> T | None:
    """None for a damaged row, which must not take the others with it."""
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.MsgspecError:
        return None


def _columns(handoff: Handoff) -> dict[str, object]:
    return {
        "from_account": handoff.from_account,
        # PostgreSQL takes no NUL in a text.
        "summary": handoff.summary.summary.replace("\0", ""),
        "key_decisions": json.dumps(handoff.summary.key_decisions, ensure_ascii=False),
        "task_progress": handoff.summary.task_progress.replace("\0", ""),
        "active_entities": json.dumps(handoff.summary.active_entities, ensure_ascii=False),
        "message_count": handoff.message_count,
        "model": handoff.model,
        "warning_threshold_pct": round(handoff.threshold / 100, 8),
        "generated_at": _time(handoff.generated_at),
        "expires_at": _time(handoff.expires_at),
    }


def _handoff(row: Any) -> Handoff:
    decisions, entities = (
        tuple(_decode(text, list[str]) or ()) for text in (row.key_decisions, row.active_entities)
    )
    return Handoff(
        row.from_account,
        Summary(row.summary, row.task_progress, decisions, entities),
        row.message_count,
        row.model,
        round(row.warning_threshold_pct * 100, 6),
        _seconds(row.generated_at),
        _seconds(row.expires_at),
    )
