"""Model requests over WebSocket, where one flow carries many turns for one account."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from uuid import uuid4

import msgspec
from mitmproxy import ctx, http
from mitmproxy.websocket import WebSocketMessage

from relay_addon import journal
from relay_addon.engine.chain import Chain, keep_within_limit
from relay_addon.engine.outgoing import Outgoing, header_changes, over_socket
from relay_addon.engine.recovery import all_spent, may_bounce, recover
from relay_addon.engine.resend import can_resend, has_call, read_whole, resend
from relay_addon.engine.turn import Payload, Turn
from relay_addon.hooks import flows
from relay_addon.hooks.display import Display
from relay_addon.hooks.gate import Gate, plain_headers
from relay_addon.hooks.lifecycle import Lifecycle
from relay_addon.hooks.wire import abandon_server
from relay_addon.protocols.documents import dig, load
from relay_addon.upstream import CallError


@dataclass(eq=False)
class _Socket:
    flow: http.HTTPFlow
    opening: Turn
    chain: Chain = field(default_factory=Chain)
    turns: deque[tuple[Turn, WebSocketMessage]] = field(default_factory=lambda: deque(maxlen=8))
    """Those that wait for their answer, each with the message that brought it."""
    abandoned: bool = False
    """The provider's end has no more use, because the session has moved on."""
    resending: asyncio.Task[None] | None = None

    def abandon(self) -> None:
        self.abandoned = True
        abandon_server(self.flow)

    def stop_resending(self) -> None:
        if self.resending:
            self.resending.cancel()

    def send(self, data: bytes) -> None:
        ctx.master.commands.call("inject.websocket", self.flow, True, data)


class Sockets:
    def __init__(self, lifecycle: Lifecycle, gate: Gate, display: Display) -> None:
        self._lifecycle = lifecycle
        self._gate = gate
        self._display = display
        self._sockets: dict[str, _Socket] = {}

    def is_model_socket(self, flow: http.HTTPFlow) -> bool:
        return flow.id in self._sockets

    async def request(self, flow: http.HTTPFlow) -> None:
        is_upgrade = flow.request.headers.get("upgrade", "").lower() == "websocket"
        if not is_upgrade or flow.request.method != "GET" or flow.response or not flow.live:
            return
        with journal.contained():
            if caller := self._gate.caller(flow, on_socket=True):
                turn = await self._lifecycle.relay.begin(caller, None)
                self._display.annotate(flow, turn)
                flows.direct(flow.request, turn, Outgoing(header_changes(turn), None))
                self._sockets[flow.id] = _Socket(flow, turn)

    async def response(self, flow: http.HTTPFlow) -> None:
        socket, response = self._sockets.get(flow.id), flow.response
        if socket is None or response is None:
            return
        if not flow.websocket:
            del self._sockets[flow.id]
        with journal.contained("An answer went on unread"):
            relay, turn = self._lifecycle.relay, socket.opening
            flows.keep_from_client(response, turn)
            relay.saw_headers(turn, plain_headers(response.headers))
            refusal = None if flow.websocket else read_whole(relay, turn, flows.answer_in(response))
            outcome = await recover(relay, turn, refusal) if refusal else "pass"
            if outcome == "again" and may_bounce(turn):
                turn.session.bounces += 1
                flow.response = flows.error_response(503, flows.AGAIN)
            elif outcome != "pass":
                # Codex turns to HTTP at once, where it retries silently and shows a reset time.
                flow.response = flows.error_response(426, flows.AGAIN)

    async def websocket_message(self, flow: http.HTTPFlow) -> None:
        socket = self._sockets.get(flow.id)
        if socket is None or flow.websocket is None:
            return
        message = flow.websocket.messages[-1]
        if message.injected or message.dropped:
            return
        with journal.contained("A message went on unchanged"):
            await (self._from_client if message.from_client else self._from_provider)(
                socket, message
            )
        if socket.abandoned and message.from_client and not message.dropped:
            socket.stop_resending()
            socket.send(_AGAIN)

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        if socket := self._sockets.pop(flow.id, None):
            socket.stop_resending()

    error = websocket_end

    async def _from_client(self, socket: _Socket, message: WebSocketMessage) -> None:
        frame = await Payload(message.content).body()
        if frame.text("type") != "response.create":
            return
        history, caller = socket.chain.resolve(frame), socket.opening.caller
        turn = await self._lifecycle.relay.begin(caller, Payload(parsed=history))
        follows_on = frame.is_partial and turn.edits == socket.chain.edits
        needs_history = not follows_on or turn.switch or turn.kind == "compaction"
        lacks_history = history.is_partial and needs_history and caller.is_codex
        # A refreshed login needs a new socket too, since this one holds the old token.
        moved = turn.account.credentials != socket.opening.account.credentials
        if socket.abandoned or moved or lacks_history:
            self._again(socket, turn, message)
            message.drop()
            return
        data = await over_socket(turn, frame if follows_on else history, frame, follows_on)
        self._display.annotate(socket.flow, turn, message)
        message.content = data or message.content
        socket.turns.append((turn, message))

    async def _from_provider(self, socket: _Socket, message: WebSocketMessage) -> None:
        if socket.abandoned:
            message.drop()
            return
        relay = self._lifecycle.relay
        turn, request = socket.turns[0] if socket.turns else (socket.opening, None)
        refusal = relay.saw_event(turn, load(message.content))
        if request is None:
            if refusal and await recover(relay, turn, refusal) == "again":
                socket.abandon()
                message.drop()
            return
        if not (refusal or turn.reply.completed):
            return
        socket.turns.popleft()
        outcome = await recover(relay, turn, refusal) if refusal else None
        self._finish(socket, turn, request)
        if outcome == "again":
            self._again(socket, turn, request)
            message.drop()
        elif outcome == "spent":
            message.content = _error(429, all_spent(relay, turn))

    def _finish(self, socket: _Socket, turn: Turn, request: WebSocketMessage) -> None:
        self._display.annotate(socket.flow, turn, request)
        if turn.reply.completed and turn.payload.parsed:
            socket.chain.advance(turn.payload.parsed, turn.reply, turn.edits)
            keep_within_limit([socket.chain for socket in self._sockets.values()])

    def _again(self, socket: _Socket, turn: Turn, request: WebSocketMessage) -> None:
        """A socket's account is fixed, so the request needs another connection."""
        socket.abandon()
        if may_bounce(turn) or not can_resend(turn):
            socket.send(_hand_back(turn))
        else:
            socket.resending = asyncio.create_task(self._resend(socket, turn, request))

    async def _resend(self, socket: _Socket, turn: Turn, request: WebSocketMessage) -> None:
        relay, last_word = self._lifecycle.relay, _AGAIN
        with journal.contained("A request was not sent again"):
            try:
                turn, answer, outcome = await resend(relay, turn, socket.send)
            except CallError as error:
                raise journal.Unreadable(str(error)) from None
            self._finish(socket, turn, request)
            if outcome is None:
                return
            if outcome == "again":
                last_word = _hand_back(turn)
            elif outcome == "spent":
                last_word = _error(429, all_spent(relay, turn))
            elif outcome == "pass" and answer.status == 200:
                last_word = answer.body
            elif outcome == "pass":
                document = load(answer.body)
                cause = dig(document, "error") or {"message": str(document)}
                last_word = _error(answer.status, cause, answer.headers.get("retry-after", ""))
        socket.send(last_word)


def _hand_back(turn: Turn) -> bytes:
    """The event that makes the client bring the request's work to a new socket."""
    if has_call(turn) and turn.caller.is_codex and not may_bounce(turn):
        # Codex would show one more retry. The call's result is a new request, with a silent one.
        turn.session.bounces = 0
        ended = {"type": "response.completed", "response": {"id": f"resp_relay_{uuid4().hex}"}}
        return msgspec.json.encode(ended)
    turn.session.bounces += turn.kind != "prewarm"
    return _AGAIN


def _error(status: int, error: object, retry_after: str = "") -> bytes:
    headers = {"retry-after": retry_after} if retry_after else {}
    return msgspec.json.encode(
        {"type": "error", "status": status, "error": error, "headers": headers}
    )


_AGAIN = _error(503, flows.AGAIN, "0")
"""Codex answers this with a new socket and the whole history."""
