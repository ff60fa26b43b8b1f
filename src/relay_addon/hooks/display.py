"""What mitmweb shows: comments and marks on flows, the summary calls, and a view of a handoff."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from html import unescape

from mitmproxy import connection, contentviews, ctx, flow, http
from mitmproxy.websocket import WebSocketMessage

from relay_addon import journal
from relay_addon.engine.summaries import SummaryCall
from relay_addon.engine.turn import Turn
from relay_addon.handoff import policy
from relay_addon.handoff.records import Delivery, Handoff
from relay_addon.hooks.lifecycle import Lifecycle
from relay_addon.store import Key

_KEY = "relay_handoff"
"""In a flow's metadata: each handoff's text, by the time of the socket message that brought it."""
_MAX_RESTORED = 200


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
        if self._lifecycle.ready and not self._restoring:
            contentviews.add(HandoffView())
            if ctx.master.addons.get("view") is not None:
                relay = self._lifecycle.relay
                relay.summaries.on_call = self._summary_call
                self._restoring = relay.background.start(self._restore(), "No handoffs are listed")

    def annotate(
        self, flow: http.HTTPFlow, turn: Turn, message: WebSocketMessage | None = None
    ) -> None:
        quotas = self._lifecycle.relay.quotas
        notes = [turn.account.label, str(turn.session)]
        notes += [str(quotas.get(turn.account.id, turn.limit or turn.session.state.limit))]
        if turn.combo.accounts:
            notes.append(f"combo {turn.combo.name}")
        if turn.switch and turn.switch.delivery:
            text = self._delivery_text(turn, turn.switch.delivery)
            flow.metadata.setdefault(_KEY, {})[_slot(message)] = text
            flow.marked = ":handshake:"
        if carries_handoff(flow):
            notes.insert(0, "handoff")
        elif turn.edits.block:
            notes.append("kept block")
        flow.comment = " | ".join(notes)

    def _delivery_text(self, turn: Turn, delivery: Delivery) -> str:
        label = self._lifecycle.relay.quotas.label
        facts = {
            "Session": turn.session.key.session_id,
            "From": label(delivery.from_account) or "an account that the relay has not seen",
            "To": turn.account.label,
            "Why": delivery.reason,
            "Removed": policy.tally(delivery.removed) if delivery.removed else "nothing",
        }
        title = "HANDOFF DELIVERED" if turn.reply.completed else "HANDOFF SENT, NOT YET ANSWERED"
        return _page(title, facts, unescape(delivery.block))

    def _pending_text(self, key: Key, handoff: Handoff) -> str:
        facts = {
            "Session": key.session_id,
            "From": self._lifecycle.relay.quotas.label(handoff.from_account),
            "Written": f"{_clock(handoff.generated_at)} by {handoff.model}",
            "Expires": _clock(handoff.expires_at),
            "Ledger": "read off the history at the moment of the switch",
        }
        summary = handoff.summary
        sections = {
            "Summary": summary.summary,
            "Task progress": summary.task_progress,
            "Key decisions": "\n".join(f"- {decision}" for decision in summary.key_decisions),
            "Active context": ", ".join(summary.active_entities),
        }
        body = "\n\n".join(f"{name}\n{text}" for name, text in sections.items() if text)
        return _page("HANDOFF PREPARED FOR THE NEXT SWITCH", facts, body)

    def _summary_call(self, call: SummaryCall) -> None:
        shown = _own_flow("POST", call.url, call.request)
        shown.request.timestamp_start = shown.timestamp_created = call.started
        if call.answer:
            shown.response = http.Response.make(call.answer.status, call.answer.body)
        else:
            shown.error = flow.Error(call.problem)
        failure = f"summary failed: {call.problem}"
        shown.comment = f"{failure} | {call.label} | session {call.key.session_id}"
        self._list(shown, call.key, call.handoff)

    async def _restore(self) -> None:
        """List the handoffs that an earlier run left pending."""
        relay = self._lifecycle.relay
        await relay.quotas.load()
        pending = await relay.keeper.read(lambda s: s.pending(relay.clock(), most=_MAX_RESTORED))
        for key, handoff in reversed(pending or []):
            shown = _own_flow("GET", "http://context-relay.invalid/stored-handoff", b"{}")
            shown.response = http.Response.make(200, b"{}")
            self._list(shown, key, handoff)

    def _list(self, shown: http.HTTPFlow, key: Key, handoff: Handoff | None) -> None:
        if handoff:
            label = self._lifecycle.relay.quotas.label(handoff.from_account)
            shown.metadata[_KEY] = {"": self._pending_text(key, handoff)}
            shown.marked = ":memo:"
            shown.comment = f"handoff prepared | {label} | session {key.session_id}"
        ctx.master.addons.get("view").add([shown])
        self._on_listed(shown)


def _own_flow(method: str, url: str, body: bytes) -> http.HTTPFlow:
    request = http.Request.make(method, url, body, http.Headers(content_type="application/json"))
    client = connection.Client(
        peername=("relay", 0), sockname=("relay", 0), timestamp_start=request.timestamp_start
    )
    made = http.HTTPFlow(client, connection.Server(address=(request.host, request.port)))
    made.request = request
    return made


def _clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}"


def _page(title: str, facts: dict[str, str], body: str) -> str:
    head = [f"{name + ':':<9}{value}" for name, value in facts.items()]
    lines = [title, *head, "", *body.splitlines()]
    return "\n".join(map(journal.printable, lines))
