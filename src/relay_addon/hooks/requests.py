"""Model requests over HTTP."""

from mitmproxy import http

from relay_addon import journal
from relay_addon.engine.outgoing import over_http
from relay_addon.engine.recovery import Outcome, all_spent, expects_limit, may_bounce, recover
from relay_addon.engine.relay import Relay
from relay_addon.engine.resend import HOP_BY_HOP, read_whole, resend
from relay_addon.engine.turn import Payload, Turn
from relay_addon.engine.work import off_loop
from relay_addon.hooks import flows
from relay_addon.hooks.display import Display
from relay_addon.hooks.gate import Gate, plain_headers
from relay_addon.hooks.lifecycle import Lifecycle
from relay_addon.protocols.documents import load
from relay_addon.protocols.reply import Events
from relay_addon.upstream import CallError

_UNWATCHED = "An answer went on unread"


class Requests:
    def __init__(self, lifecycle: Lifecycle, gate: Gate, display: Display) -> None:
        self._lifecycle = lifecycle
        self._gate = gate
        self._display = display
        self._turns: dict[str, Turn] = {}

    async def request(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if request.method != "POST" or flow.response or not flow.live:
            return
        with journal.contained():
            caller = self._gate.caller(flow, on_socket=False)
            if caller is None:
                return
            if request.stream or request.raw_content is None:
                raise journal.Unreadable("stream_large_bodies had already sent its body")
            encoding = caller.headers.get("content-encoding", "").strip().lower()
            turn = await self._lifecycle.relay.begin(caller, Payload(request.raw_content, encoding))
            outgoing = await over_http(turn)
            self._display.annotate(flow, turn)
            flows.direct(request, turn, outgoing)
            # The answer is read as it passes, which a compressed one cannot be.
            request.headers["accept-encoding"] = "identity"
            self._turns[flow.id] = turn

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        response, turn = flow.response, self._turns.get(flow.id)
        assert response
        succeeded = 200 <= response.status_code < 300
        # Event streams often have no Content-Type, so all that has no length is streamed.
        response.stream = response.stream or (
            succeeded and "content-length" not in response.headers
        )
        if turn is None:
            return
        with journal.contained(_UNWATCHED):
            relay = self._lifecycle.relay
            flows.keep_from_client(response, turn)
            relay.saw_headers(turn, plain_headers(response.headers))
            if not succeeded or expects_limit(relay, turn):
                response.stream = False
            elif response.stream is True:
                response.stream = _Watch(relay, turn, response.headers.get("content-encoding", ""))

    async def response(self, flow: http.HTTPFlow) -> None:
        turn = self._turns.pop(flow.id, None)
        if turn is None or flow.response is None:
            return
        with journal.contained(_UNWATCHED):
            if flow.response.stream:
                flow.response.stream = True  # Lets go of the turn, which mitmweb would keep.
            else:
                turn = await self._settle(flow, flow.response, turn)
            self._display.annotate(flow, turn)

    def error(self, flow: http.HTTPFlow) -> None:
        # Also the usual end of a turn: Codex hangs up as soon as it has the last event.
        if turn := self._turns.pop(flow.id, None):
            with journal.contained(_UNWATCHED):
                if flow.response and flow.response.stream:
                    flow.response.stream = True
                self._display.annotate(flow, turn)

    async def _settle(self, flow: http.HTTPFlow, response: http.Response, turn: Turn) -> Turn:
        """Deal with an answer that the client has seen nothing of."""
        relay = self._lifecycle.relay
        refusal = read_whole(relay, turn, flows.answer_in(response))
        if refusal is None:
            return turn
        outcome: Outcome | None = await recover(relay, turn, refusal)
        if outcome == "again" and may_bounce(turn):
            turn.session.bounces += 1
            flow.response = flows.error_response(503, flows.AGAIN)
        elif outcome == "again":
            # Should this fail, a 503 is what a client tries again; an enrolled 401 is not.
            flow.response = flows.error_response(503, flows.AGAIN)
            try:
                turn, answer, outcome = await resend(relay, turn)
            except CallError as error:
                journal.warn(f"A request could not be sent again: {error}.")
                return turn
            dropped = (*HOP_BY_HOP, "content-encoding")
            headers = {name: value for name, value in answer.headers.items() if name not in dropped}
            flow.response = http.Response.make(answer.status, answer.body, headers)
            flows.keep_from_client(flow.response, turn)
        elif refusal.kind == "other" and response.status_code in (400, 413, 415, 422, 500):
            with journal.contained():
                # If the cause is a body that cannot be read, this names it in the log.
                await off_loop((await turn.payload.body()).entries)
        if outcome == "spent":
            flow.response = flows.error_response(429, all_spent(relay, turn))
        return turn


class _Watch:
    """A stream callback that reads each chunk on its way to the client."""

    def __init__(self, relay: Relay, turn: Turn, encoding: str) -> None:
        self._relay = relay
        self._turn = turn
        self._events = Events()
        self._reading = True
        self._cut = False
        if encoding not in ("", "identity"):
            raise journal.Unreadable("it is compressed, although the relay asked that it not be")

    def __call__(self, chunk: bytes) -> bytes | list[bytes]:
        try:
            for data in self._events.feed(chunk) if self._reading else ():
                self._take(data)
        except Exception as error:
            self._reading = False
            journal.report(_UNWATCHED, error)
        return [] if self._cut else chunk

    def _take(self, data: bytes) -> None:
        relay, turn = self._relay, self._turn
        if self._reading and (refusal := relay.saw_event(turn, load(data))):
            self._reading = False
            # Codex sends a request again when its stream breaks off, but not after every error.
            self._cut = (
                refusal.kind == "limit" and turn.caller.is_codex and bool(turn.combo.accounts)
            )
            if self._cut:  # Codex shows this reconnect, so it must be the request's last.
                turn.session.bounces = turn.caller.silent_retries
            turn.session.settling = relay.background.start(
                recover(relay, turn, refusal), _UNWATCHED
            )
