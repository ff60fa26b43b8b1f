"""Sending a request again over HTTP, for when the client would not do so unnoticed."""

from collections.abc import Callable
from typing import NamedTuple

from relay_addon.engine.outgoing import over_http
from relay_addon.engine.recovery import Outcome, recover
from relay_addon.engine.relay import Relay
from relay_addon.engine.turn import Payload, Turn
from relay_addon.protocols.body import TURN_METADATA, raw
from relay_addon.protocols.documents import load, text
from relay_addon.protocols.encoding import MAX_BODY
from relay_addon.protocols.reply import Events
from relay_addon.providers.refusals import Refusal, refusal_in_response
from relay_addon.upstream import Answer, CallError, read_answer

HOP_BY_HOP = ("connection", "keep-alive", "transfer-encoding", "content-length", "te", "upgrade")
_MAX_ATTEMPTS = 32
_TIMEOUT = 3600
_LITE = "x-openai-internal-codex-responses-lite"


class Resent(NamedTuple):
    turn: Turn
    answer: Answer
    """If it was a stream whose events were passed on, its body is only the refusal in it."""
    outcome: Outcome | None
    """What came of the refusal, if it was refused."""


def has_call(turn: Turn) -> bool:
    return any(text(item, "type").endswith("_call") for item in turn.reply.items)


def can_resend(turn: Turn) -> bool:
    """Not once the client has a tool call from the failed answer: it alone knows the result."""
    whole = not (turn.payload.parsed and turn.payload.parsed.is_partial)
    # A compaction cannot go on after a part of its answer.
    goes_on = turn.kind == "turn" or (turn.kind == "compaction" and not turn.reply.items)
    return whole and goes_on and not has_call(turn)


async def resend(
    relay: Relay, turn: Turn, pass_on: Callable[[bytes], None] | None = None
) -> Resent:
    """Try until an account answers, or none can. `pass_on` gets each event as it arrives."""
    for _ in range(_MAX_ATTEMPTS):
        if pass_on and turn.reply.items:
            # The client has these items already, so the next account goes on after them.
            body = await turn.payload.body()
            turn.payload = Payload(
                parsed=body.with_items([*body.items, *map(raw, turn.reply.items)])
            )
        turn = await relay.again(turn)
        answer, refusal = await _send(relay, turn, pass_on)
        outcome = await recover(relay, turn, refusal) if refusal else None
        if outcome != "again" or (pass_on and not can_resend(turn)):
            return Resent(turn, answer, outcome)
    raise CallError(f"{_MAX_ATTEMPTS} attempts were refused")


async def _send(
    relay: Relay, turn: Turn, pass_on: Callable[[bytes], None] | None
) -> tuple[Answer, Refusal | None]:
    outgoing = await over_http(turn)
    fields = {**_client_headers(turn), **outgoing.headers, **turn.account.credentials}
    headers = {name: value for name, value in fields.items() if value is not None}
    url, data = f"https://{turn.host}{turn.path}", outgoing.body or turn.payload.data
    async with relay.upstream.stream(url, headers, data, _TIMEOUT) as response:
        relay.saw_headers(turn, response.headers)
        if not pass_on or not response.is_success:
            answer = await read_answer(response, MAX_BODY)
            return answer, read_whole(relay, turn, answer)
        events, refusal, last = Events(deltas=True), None, b""
        async for chunk in response.aiter_bytes():
            for last in events.feed(chunk):
                if refusal := relay.saw_event(turn, load(last)):
                    break
                pass_on(last)
            if refusal or turn.reply.completed:
                return Answer(response.status_code, {}, last), refusal
    raise CallError("the answer ended before it was complete")


def read_whole(relay: Relay, turn: Turn, answer: Answer) -> Refusal | None:
    """Take an answer that was not streamed."""
    if not 200 <= answer.status < 300:
        return refusal_in_response(answer.status, answer.headers, load(answer.body), relay.clock())
    refusals = (relay.saw_event(turn, load(data)) for data in Events().read_all(answer.body))
    return next(filter(None, refusals), None)


def _client_headers(turn: Turn) -> dict[str, str | None]:
    headers: dict[str, str | None] = {
        name: value
        for name, value in turn.caller.headers.items()
        if name not in (*HOP_BY_HOP, "host", "expect")
        and not name.startswith(("sec-web", "proxy-"))
    }
    if turn.caller.on_socket and turn.payload.parsed:
        # What a frame says in its metadata, a POST says in headers.
        metadata = turn.payload.parsed.get("client_metadata")
        headers |= {
            "content-type": "application/json",
            "accept": "text/event-stream",
            "openai-beta": None,
            TURN_METADATA: text(metadata, TURN_METADATA).encode().decode("latin-1") or None,
            _LITE: text(metadata, f"ws_request_header_{_LITE.replace('-', '_')}") or None,
        }
    return headers
