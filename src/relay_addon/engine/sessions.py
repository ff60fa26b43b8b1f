"""The sessions in memory, kept in step with the store."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from relay_addon.engine.keeper import Keeper
from relay_addon.handoff.records import Delivery, Handoff, SessionState
from relay_addon.store import Key, Store

_MAX_SESSIONS = 1000
_SWEEP_EVERY = 30 * 60
_TOUCH_EVERY = 60


@dataclass(eq=False)
class Session:
    key: Key
    side: bool = False
    """A side request, such as one for a title: it is routed, but never stored or handed over."""
    state: SessionState = field(default_factory=SessionState)
    handoff: Handoff | None = None

    routed: str = ""
    """The account that the combo last chose."""
    tried: str = ""
    """The account that the last request went to, whatever came of it."""
    response_id: str = ""
    bounces: int = 0
    """How often the client was asked to send its current request again."""
    settling: asyncio.Task[None] | None = None
    """What the last response left to do, which the next request must wait for."""
    summarising: bool = False
    failures: int = 0
    retry_at: float = 0

    origin: tuple[str, str] | None = None
    """The connection and account of the last request."""
    loaded: bool = False
    stored_in: int = 0
    """The store's generation that holds this session, or 0."""
    touched: float = 0
    changes: int = 0
    saved_changes: int = 0
    unsaved_handoffs: list[Handoff | None] = field(default_factory=list)
    unsaved_deliveries: list[Delivery] = field(default_factory=list)

    def pending(self, now: float) -> Handoff | None:
        return self.handoff if self.handoff and now < self.handoff.expires_at else None

    def __str__(self) -> str:
        return f"session {self.key.session_id}"


class Sessions:
    def __init__(self, keeper: Keeper, clock: Callable[[], float]) -> None:
        self._keeper = keeper
        self._clock = clock
        self._swept = 0.0
        # One that is evicted while a turn or a write still holds it must stay the only copy.
        self._all: WeakValueDictionary[Key, Session] = WeakValueDictionary()
        self._recent: OrderedDict[Key, Session] = OrderedDict()
        self._tips: WeakValueDictionary[tuple[str, str], Session] = WeakValueDictionary()

    def get(self, key: Key, *, side: bool = False) -> Session:
        session = self._all.get(key)
        if session is None:
            session = self._all[key] = Session(key, side)
        self._recent[key] = session
        self._recent.move_to_end(key)
        if len(self._recent) > _MAX_SESSIONS:
            self._recent.popitem(last=False)
        return session

    async def continued_by(self, combo: str, tips: Sequence[str]) -> Session | None:
        """The session whose history ends at the latest of these fingerprints."""
        for tip in reversed(tips):
            if session := self._tips.get((combo, tip)):
                return self.get(session.key)
        stored = await self._keeper.read(lambda store: store.find_by_tip(combo, tips)) or {}
        for tip in reversed(tips):
            if tip in stored:
                session = self.get(Key(stored[tip], combo))
                await self.load(session)
                if session.state.tip == tip:
                    return session
        return None

    def answered(self, session: Session, response_id: str) -> None:
        """A client may go on from a response by its id, instead of sending the history."""
        self._tips.pop((session.key.combo_name, session.response_id), None)
        session.response_id = response_id
        if response_id:
            self._tips[session.key.combo_name, response_id] = session

    async def refresh(self, session: Session, origin: tuple[str, str]) -> bool:
        """Read the session again if another relay may have served it. Says whether it tried."""
        if session.settling:
            await asyncio.shield(session.settling)
            session.settling = None
        if session.side:
            return False
        now = self._clock()
        if now - session.touched > _TOUCH_EVERY:
            session.touched = now
            if session.stored_in:
                self._write(("touch", session.key), lambda store: store.touch(session.key, now))
            self.sweep()
        if session.loaded and origin == session.origin:
            return False
        session.origin = origin
        await self.load(session)
        return True

    def sweep(self) -> None:
        now = self._clock()
        if now - self._swept >= _SWEEP_EVERY:
            self._swept = now
            self._write("sweep", lambda store: store.sweep(now))

    def _write(self, key: object, query: Callable[[Store], None]) -> None:
        self._keeper.later(key, partial(self._keeper.call, query))

    async def load(self, session: Session) -> None:
        seen = session.changes
        if session.loaded and seen != session.saved_changes:
            return
        found = await self._keeper.read(lambda store: store.load(session.key, self._clock()))
        if found and (not session.loaded or seen == session.changes):
            self._adopt(session, *found)

    def _adopt(self, session: Session, state: SessionState | None, handoff: Handoff | None) -> None:
        """The store is right, unless it has never held this session."""
        generation = self._keeper.generation
        session.loaded = True
        if state is None and session.stored_in != generation:
            session.handoff = session.handoff or handoff
            if session.stored_in:
                self.save(session, session.state)
            return
        session.stored_in = generation if state else 0
        state = state or SessionState()
        if state.account != session.state.account:
            session.routed = session.tried = ""
            session.unsaved_handoffs.clear()
        # A summary written while the store was away is newer than the store's.
        session.unsaved_handoffs = [found for found in session.unsaved_handoffs if found]
        session.handoff = session.unsaved_handoffs[-1] if session.unsaved_handoffs else handoff
        self._set_state(session, state)

    def _set_state(self, session: Session, state: SessionState) -> None:
        combo = session.key.combo_name
        if self._tips.get((combo, session.state.tip)) is session:
            del self._tips[combo, session.state.tip]
        if state.tip:
            self._tips[combo, state.tip] = session
        session.state = state

    def update(self, session: Session, state: SessionState) -> None:
        if state != session.state:
            self.save(session, state)

    def save(self, session: Session, state: SessionState) -> None:
        self._set_state(session, state)
        if not session.side:
            session.changes += 1
            self._keeper.later(session.key, partial(self._flush, session))

    def replace_handoff(
        self,
        session: Session,
        state: SessionState,
        handoff: Handoff | None,
        delivery: Delivery | None = None,
    ) -> None:
        """Store or consume a handoff, in one transaction with the state that goes with it."""
        session.handoff = handoff
        session.unsaved_handoffs.append(handoff)
        session.unsaved_deliveries += [delivery] if delivery else []
        self.save(session, state)

    async def written(self) -> None:
        """Wait, briefly, for the writes so far."""
        if writing := self._keeper.writing:
            await asyncio.wait([writing], timeout=0.5)

    async def _flush(self, session: Session) -> None:
        keeper, key, now = self._keeper, session.key, self._clock()
        if not session.loaded:
            # Never write blind: the store may know more of this session than the relay does.
            self._adopt(session, *await keeper.call(lambda store: store.load(key, now)))
        changes, state, generation = session.changes, session.state, keeper.generation
        handoffs, deliveries = list(session.unsaved_handoffs), list(session.unsaved_deliveries)
        stored_in = session.stored_in
        if stored_in not in (0, generation) and session.handoff:
            handoffs.append(session.handoff)
        saved = await keeper.call(
            lambda store: store.save(
                key,
                state,
                now,
                handoffs=handoffs,
                deliveries=deliveries,
                create=stored_in != keeper.generation,
            )
        )
        del session.unsaved_handoffs[: len(handoffs)], session.unsaved_deliveries[: len(deliveries)]
        session.saved_changes, session.stored_in = changes, keeper.generation if saved else 0
        if not saved:
            # The user has had it forgotten, so it must not come back from memory.
            session.handoff = None
            self._set_state(session, SessionState(account=state.account))
