"""What a new session takes over from the one that it comes from."""

from collections.abc import Iterable

from relay_addon.engine.sessions import Session, Sessions
from relay_addon.engine.turn import Turn
from relay_addon.engine.work import off_loop
from relay_addon.handoff import policy
from relay_addon.protocols.encrypted import encrypted_items
from relay_addon.store import Key


async def stored(sessions: Sessions, key: Key) -> Session:
    session = sessions.get(key)
    await sessions.load(session)
    return session


async def inherit(sessions: Sessions, turn: Turn, combos: Iterable[str]) -> None:
    """Acts on a session's first request only."""
    session, identity = turn.session, turn.identity
    if not turn.is_work or session.tried or session.state.account or session.state.refused_by:
        return
    if identity.parent:
        parent = (await stored(sessions, session.key._replace(session_id=identity.parent))).state
        body = await turn.payload.body()
        if identity.is_fork:
            state = await off_loop(lambda: policy.fork(parent, body.entries()))
        else:
            state = policy.inherit(session.state, parent, await off_loop(encrypted_items, body))
        sessions.update(session, state)
        return
    # A limit is the usual reason to take up a combo, or to leave one.
    for combo in set(combos) - {session.key.combo_name}:
        earlier = (await stored(sessions, session.key._replace(combo_name=combo))).state
        if earlier.refused_by:
            sessions.update(session, earlier)
            return
