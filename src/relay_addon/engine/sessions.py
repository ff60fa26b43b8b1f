"""The sessions in memory, kept in step with the store."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from relay_addon.engine.keeper import Keeper
from relay_addon.handoff.records import Delivery, Handoff, SessionState
from relay_addon.store import Key, Record, merge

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

    tried: str = ""
    """The account that the last request went to, whatever came of it."""
    chosen: str = ""
    """The account that a combo is moving the session to, unless that has turned it down."""
    model: str = ""
    """Of the last request that named one. The opening of a socket may not."""
    response_id: str = ""
    bounces: int = 0
    """How often the client was asked to send its current request again."""
    settling: asyncio.Task[None] | None = None
    """What the last response left to do, which the next request must wait for."""
    summarising: bool = False
    failures: int = 0
    retry_at: float = 0

    origin: tuple[str, str] | None = None
    """The connection and account for which the store was last read."""
    stored: Record = field(default_factory=Record)
    """What the store held when it was last read or written."""
    unsaved: list[Delivery] = field(default_factory=list)
    touched: float = 0

    @property
    def record(self) -> Record:
        return Record(self.state, self.handoff)

    def pending(self, now: float) -> Handoff | None:
        return self.handoff if self.handoff and now < self.handoff.expires_at else None

    def __str__(self) -> str:
        return f"session {self.key.session_id}"


class Sessions:
    def __init__(self, keeper: Keeper, clock: Callable[[], float]) -> None:
        self._keeper = keeper
        self._clock = clock
        self._swept = 0.0
        self._source: object = None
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
            if session.state.account:
                self._write_later(session)
            self.sweep()
        if origin == session.origin:
            return False
        if await self.load(session):
            session.origin = origin
        return True

    def sweep(self) -> None:
        now = self._clock()
        if now - self._swept >= _SWEEP_EVERY:
            self._swept = now
            self._keeper.later("sweep", partial(self._keeper.call, lambda store: store.sweep(now)))

    async def load(self, session: Session) -> bool:
        """Says whether the store could be read."""
        now = self._clock()
        found = await self._keeper.read(lambda store: store.load(session.key, now))
        if found:
            self._adopt(session, session.stored, found)
        return found is not None

    def _adopt(self, session: Session, base: Record, stored: Record) -> None:
        """Take what the store holds, with the changes that were made in memory since `base`."""
        merged = merge(base, session.record, stored, session.unsaved)
        if merged.state.account != session.state.account:
            session.tried = session.chosen = ""
        if not merged.state.account:
            session.unsaved.clear()
        session.stored, session.handoff = stored, merged.handoff
        self._set_state(session, merged.state)
        if merged != stored:
            self._write_later(session)
        if stored.source is not self._source:
            # A new store lacks the handoffs of idle sessions too.
            self._source = stored.source
            for other in self._recent.values():
                if other.handoff and other is not session:
                    self._write_later(other)

    def _set_state(self, session: Session, state: SessionState) -> None:
        combo = session.key.combo_name
        if self._tips.get((combo, session.state.tip)) is session:
            del self._tips[combo, session.state.tip]
        if state.tip:
            self._tips[combo, state.tip] = session
        session.state = state

    def update(self, session: Session, state: SessionState) -> None:
        if state != session.state:
            self._set_state(session, state)
            self._write_later(session)

    def replace_handoff(
        self,
        session: Session,
        state: SessionState,
        handoff: Handoff | None,
        delivery: Delivery | None = None,
    ) -> None:
        """Store or consume a handoff, in one transaction with the state that goes with it."""
        session.handoff = handoff
        session.unsaved += [delivery] if delivery else []
        self._set_state(session, state)
        self._write_later(session)

    async def written(self) -> None:
        """Wait, briefly, for the writes so far."""
        if writing := self._keeper.writing:
            await asyncio.wait([writing], timeout=0.5)

    def _write_later(self, session: Session) -> None:
        if not session.side:
            self._keeper.later(session.key, partial(self._write, session))

    async def _write(self, session: Session) -> None:
        base, mine, unsaved = session.stored, session.record, tuple(session.unsaved)
        now = self._clock()
        stored = await self._keeper.call(
            lambda store: store.reconcile(session.key, base, mine, unsaved, now)
        )
        session.unsaved = [delivery for delivery in session.unsaved if delivery not in unsaved]
        self._adopt(session, mine._replace(source=stored.source), stored)
