"""Which session a request belongs to, and what kind of request it is."""

import uuid

from relay_addon.engine.sessions import Session, Sessions
from relay_addon.engine.turn import Caller, Identity, Payload, Turn
from relay_addon.engine.work import off_loop
from relay_addon.handoff.continuation import fingerprints, possible_tips
from relay_addon.protocols.body import TURN_METADATA, Body, entries
from relay_addon.protocols.documents import load, text
from relay_addon.protocols.encoding import check_outline
from relay_addon.protocols.entries import read_entries
from relay_addon.protocols.wrappers import OPENCODE_TRANSCRIPT
from relay_addon.store import Key

_SESSION_HEADERS = (
    "thread-id",
    "session-id",
    "session_id",
    "x-session-id",
    "x-opencode-session-id",
    "conversation_id",
)
_OPENCODE_TITLE = "Generate a title for this conversation"


def session_header(caller: Caller, *names: str) -> str:
    return _id(next(filter(None, map(caller.headers.get, names or _SESSION_HEADERS)), ""))


def _id(value: str) -> str:
    return value if value.isprintable() and len(value) <= 200 else ascii(value)[1:200]


async def identify(sessions: Sessions, caller: Caller, payload: Payload | None) -> Identity:
    """`payload` is None for the opening of a socket. A Codex request over HTTP is not parsed."""
    if payload and not payload.parsed:
        check_outline(payload.data, payload.encoding)
    name = session_header(caller)
    needs_body = payload and (caller.on_socket or "thread-id" not in caller.headers)
    body = await payload.body() if payload and needs_body else None

    # A socket's headers describe its first request only.
    fields = body.get("client_metadata") if body else None
    name = _id(text(fields, "thread_id")) or name
    in_header = "" if caller.on_socket and body else caller.headers.get(TURN_METADATA, "")
    metadata = load((text(fields, TURN_METADATA) or in_header).encode(errors="replace"))

    errand = await off_loop(_errand, body) if body and caller.is_opencode else ""

    if payload is None:
        kind = "upgrade"
    elif body and body.get("generate") is False:
        kind = "prewarm"
    elif (
        text(metadata, "request_kind") == "compaction"
        or caller.endpoint.endswith("/compact")
        or errand.startswith(OPENCODE_TRANSCRIPT)
    ):
        kind = "compaction"
    else:
        kind = "turn"

    tip = None
    if text(metadata, "thread_source") == "thread_title" or errand.startswith(_OPENCODE_TITLE):
        session = sessions.get(Key(f"{name} (title)", caller.combo), side=True)
    elif payload and not name and not caller.on_socket:
        session, tip = await _by_history(sessions, caller, payload)
    else:
        session = sessions.get(Key(name or caller.connection, caller.combo))
    model = (body.text("model") if body else text(metadata, "model"))[:100].lower()
    session.model = model or session.model
    spawner = session_header(caller, "x-codex-parent-thread-id")
    parent = spawner or _id(text(metadata, "forked_from_thread_id"))
    return Identity(session, kind, session.model, tip, parent, is_fork=not spawner)


def _errand(body: Body) -> str:
    """opencode's own requests have the session's id, and only their wording tells them apart."""
    if "tools" in body.fields or len(body.items) > 4:
        return ""
    return next((entry.text for entry in entries(body.items) if entry.kind != "system"), "")


async def _by_history(sessions: Sessions, caller: Caller, payload: Payload) -> tuple[Session, str]:
    body = await payload.body()
    if body.is_partial:
        tips, tip = [_id(body.text("previous_response_id")) or "none"], ""
    else:
        tips = await off_loop(lambda: possible_tips(body.entries()))
        tip = tips[-1] if tips else ""
    session = await sessions.continued_by(caller.combo, tips) or _new(sessions, caller)
    payload.follows = session.state
    return session, tip


def _new(sessions: Sessions, caller: Caller) -> Session:
    return sessions.get(Key(str(uuid.uuid4()), caller.combo))


def keep_apart(sessions: Sessions, turn: Turn) -> None:
    """Two requests may go on from one history at once. The slower becomes a session of its own."""
    common = turn.payload.follows
    if common and turn.session.state.tip not in (common.tip, turn.identity.tip):
        turn.identity = turn.identity._replace(session=_new(sessions, turn.caller))
        sessions.update(turn.session, common)


def tip_after(turn: Turn) -> str:
    """What the next request of a client with no session id will be recognised by."""
    if not turn.identity.tip:
        return _id(turn.reply.id)
    return fingerprints(read_entries(turn.reply.items), turn.identity.tip)[-1]
