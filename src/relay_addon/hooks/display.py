"""What mitmweb shows: comments and marks, rows for summaries and handoffs, and their view."""

import asyncio
from collections.abc import Callable

from mitmproxy import connection, contentviews, ctx, flow, http
from mitmproxy.websocket import WebSocketMessage

from relay_addon import journal
from relay_addon.engine.summaries import SummaryCall
from relay_addon.engine.turn import Turn
from relay_addon.handoff.quota import Quota
from relay_addon.handoff.records import Delivery, Handoff
from relay_addon.hooks.lifecycle import Lifecycle
from relay_addon.hooks.options import is_set
from relay_addon.pages import delivery_page, pending_page
from relay_addon.store import Key

_KEY = "relay_handoff"
"""In a flow's metadata: each handoff's text, by the time of the socket message that brought it."""
_MAX_RESTORED = 100
_COLUMNS = ["icon", "path", "comment", "status"]
_JSON: dict[str | bytes, str | bytes] = {"content-type": "application/json"}
_OWN_HOST = "relay.invalid"


def carries_handoff(flow: flow.Flow, message: WebSocketMessage | None = None) -> bool:
    return _slot(message) in flow.metadata.get(_KEY, ()) if message else _KEY in flow.metadata


def _slot(message: WebSocketMessage | None) -> str:
    return repr(message.timestamp) if message else ""


class HandoffView(contentviews.Contentview):
    name = "Context Handoff"

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        return self._text(metadata) or "No handoff here."

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        return 10 if self._text(metadata) else -1

    @staticmethod
    def _text(metadata: contentviews.Metadata) -> str:
        texts: dict[str, str] = metadata.flow.metadata.get(_KEY, {}) if metadata.flow else {}
        if metadata.websocket_message:
            return texts.get(_slot(metadata.websocket_message), "")
        return "\n\n".join(texts.values())


class Display:
    def __init__(self, lifecycle: Lifecycle, on_listed: Callable[[http.HTTPFlow], None]) -> None:
        self._lifecycle = lifecycle
        self._on_listed = on_listed
        self._restoring: asyncio.Task[None] | None = None

    def running(self) -> None:
        if not self._lifecycle.ready or self._restoring:
            return
        contentviews.add(HandoffView())
        if "web_columns" in ctx.options and not is_set("web_columns"):
            ctx.options.web_columns = _COLUMNS
        if ctx.master.addons.get("view") is not None:
            relay = self._lifecycle.relay
            relay.summaries.on_call = self._summary_call
            self._restoring = relay.background.start(self._restore(), "No handoffs are listed")

    def annotate(
        self, flow: http.HTTPFlow, turn: Turn, message: WebSocketMessage | None = None
    ) -> None:
        quota = self._lifecycle.relay.quota(turn)
        # The column is narrow, so what changes from row to row comes first.
        notes = [_brief(quota), turn.account.label, str(turn.session)]
        if turn.combo.accounts:
            notes.append(f"combo {turn.combo.name}")
        if turn.switch and turn.switch.delivery:
            with journal.contained("A handoff is not shown"):
                self._mark(flow, message, turn, turn.switch.delivery)
        if carries_handoff(flow):
            notes.append("handoff")
        elif turn.edits.block:
            notes.append("kept block")
        flow.comment = " | ".join(notes)

    def _mark(
        self, flow: http.HTTPFlow, message: WebSocketMessage | None, turn: Turn, delivery: Delivery
    ) -> None:
        key, new = turn.session.key, turn.account.label
        old = self._lifecycle.relay.quotas.label(delivery.from_account)
        page = delivery_page("HANDOFF IN THIS REQUEST", key.session_id, delivery, old, new)
        flow.metadata.setdefault(_KEY, {})[_slot(message)] = page
        flow.marked = ":inbox_tray:"
        if turn.reply.completed and self._restoring:
            self._list(self._delivered(key, delivery, turn.started, new))

    def _delivered(self, key: Key, delivery: Delivery, at: float, new: str = "") -> http.HTTPFlow:
        """A row of its own, since on a request the view comes below a screenful of headers."""
        label = self._lifecycle.relay.quotas.label
        old, new = label(delivery.from_account), new or label(delivery.to_account)
        row = _record("handoff-delivered", at)
        page = delivery_page("HANDOFF DELIVERED", key.session_id, delivery, old, new)
        row.metadata[_KEY], row.marked = {"": page}, ":handshake:"
        row.comment = f"handoff delivered | to {new} | session {key.session_id}"
        return row

    def _prepared(self, row: http.HTTPFlow, key: Key, handoff: Handoff) -> http.HTTPFlow:
        old = self._lifecycle.relay.quotas.label(handoff.from_account)
        row.metadata[_KEY], row.marked = {"": pending_page(key.session_id, handoff, old)}, ":memo:"
        row.comment = f"handoff prepared | {old} | session {key.session_id}"
        return row

    def _summary_call(self, call: SummaryCall) -> None:
        row = _own_flow(http.Request.make("POST", call.url, call.request, _JSON), call.started)
        if call.answer:
            row.response = http.Response.make(call.answer.status, call.answer.body)
        else:
            row.error = flow.Error(call.problem)
        session = f"session {call.key.session_id}"
        row.comment = f"summary failed: {call.problem} | {call.label} | {session}"
        self._list(self._prepared(row, call.key, call.handoff) if call.handoff else row)

    async def _restore(self) -> None:
        """List the latest handoffs of earlier runs, such as those that `exec` started."""
        relay = self._lifecycle.relay
        await relay.quotas.load()
        pending = await relay.keeper.read(lambda s: s.pending(relay.clock(), most=_MAX_RESTORED))
        delivered = await relay.keeper.read(lambda s: s.delivered(most=_MAX_RESTORED))
        rows = []
        for key, handoff in pending or []:
            row = _record("handoff-prepared", handoff.generated_at)
            rows.append(self._prepared(row, key, handoff))
            await asyncio.sleep(0)
        for key, delivery in delivered or []:
            rows.append(self._delivered(key, delivery, delivery.delivered_at))
            await asyncio.sleep(0)
        for row in sorted(rows, key=lambda row: row.timestamp_created):
            self._list(row)

    def _list(self, row: http.HTTPFlow) -> None:
        ctx.master.addons.get("view").add([row])
        self._on_listed(row)


def _brief(quota: Quota) -> str:
    window = quota.fullest
    return f"{window.used:g}% of {window.name}" if window else str(quota)


def _record(name: str, at: float) -> http.HTTPFlow:
    """A row that stands for no call. mitmweb offers a view only where there is a body."""
    row = _own_flow(http.Request.make("GET", f"http://{_OWN_HOST}/{name}", b"{}"), at)
    row.request.headers.clear()
    return row


def _own_flow(request: http.Request, started: float) -> http.HTTPFlow:
    ends = ("relay", 0)
    client = connection.Client(peername=ends, sockname=ends, timestamp_start=started)
    made = http.HTTPFlow(client, connection.Server(address=(request.host, request.port)))
    made.request = request
    made.timestamp_created = request.timestamp_start = started
    return made
