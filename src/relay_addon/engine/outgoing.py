"""The request as the provider gets it."""

from typing import NamedTuple

from relay_addon.engine.turn import Turn
from relay_addon.engine.work import off_loop
from relay_addon.protocols.body import TURN_STATE, Body
from relay_addon.protocols.documents import text
from relay_addon.protocols.encoding import pack_zstd
from relay_addon.protocols.encrypted import digest, without_encrypted
from relay_addon.protocols.placement import place

_OF_THE_CLIENT = (
    "authorization",
    "chatgpt-account-id",
    "cookie",
    "openai-organization",
    "openai-project",
    "x-openai-fedramp",
)


class Outgoing(NamedTuple):
    headers: dict[str, str | None]
    """The changes only. None removes a header. An enrolled credential is not among them."""
    body: bytes | None
    """None if the client's bytes go on as they are."""


def _cookies(turn: Turn) -> list[str]:
    return [crumb.strip() for crumb in turn.caller.headers.get("cookie", "").split(";") if crumb]


def issued_values(turn: Turn, body: Body) -> list[str]:
    """Digests of what the client echoes from the account that served it before."""
    states = turn.caller.headers.get(TURN_STATE), text(body.get("client_metadata"), TURN_STATE)
    return [digest(value) for value in (*_cookies(turn), *states) if value]


def _is_stale(turn: Turn, value: str) -> bool:
    return bool(value) and (turn.moved or digest(value) in turn.session.state.stale)


def header_changes(turn: Turn) -> dict[str, str | None]:
    headers = turn.caller.headers
    changes: dict[str, str | None] = {}
    if turn.moved or turn.session.state.stale:
        if "cookie" in headers:
            kept = [crumb for crumb in _cookies(turn) if not _is_stale(turn, crumb)]
            changes["cookie"] = "; ".join(kept) or None
        if _is_stale(turn, headers.get(TURN_STATE, "")):
            changes[TURN_STATE] = None
    if turn.route.member.enrolment:
        changes |= dict.fromkeys(_OF_THE_CLIENT)
    return changes


def rewrite(turn: Turn, body: Body, *, in_history: bool = False) -> Body:
    """`body` itself if nothing changes. `in_history`: the provider holds the edited history."""
    metadata = body.get("client_metadata") if turn.moved or turn.session.state.stale else None
    if metadata and _is_stale(turn, text(metadata, TURN_STATE)):
        del metadata[TURN_STATE]
        body = body.with_field("client_metadata", metadata)
    enrolment = turn.route.member.enrolment
    if enrolment and enrolment.model:
        body = body.with_field("model", enrolment.model)
    body = without_encrypted(body, turn.edits.removed)
    return place(body, turn.edits.block, in_history=in_history) if turn.edits.block else body


async def over_http(turn: Turn) -> Outgoing:
    changes = header_changes(turn)
    enrolment = turn.route.member.enrolment
    # The API host takes no compressed bodies.
    must_encode = turn.caller.on_socket or (turn.is_redirected and bool(turn.payload.encoding))
    needs_edits = any(turn.edits) or turn.moved or TURN_STATE in changes
    if not (must_encode or needs_edits or (enrolment and enrolment.model)):
        return Outgoing(changes, None)

    body = await turn.payload.body()
    compress = turn.payload.encoding == "zstd" and not turn.is_redirected

    def encode() -> bytes | None:
        edited = rewrite(turn, body)
        if turn.caller.on_socket:
            edited = edited.without("type").with_field("stream", True)
        if edited is body and not must_encode:
            return None
        return pack_zstd(edited.encode()) if compress else edited.encode()

    data = await off_loop(encode)
    if data is not None and not compress:
        changes["content-encoding"] = None
    return Outgoing(changes, data)


async def over_socket(turn: Turn, body: Body, frame: Body, in_history: bool) -> bytes | None:
    """`body` as the text of a frame, or None if that would be the client's own `frame`."""

    def encode() -> bytes | None:
        edited = rewrite(turn, body, in_history=in_history)
        return None if edited is frame else edited.encode()

    return encode() if in_history or not any(turn.edits) else await off_loop(encode)
