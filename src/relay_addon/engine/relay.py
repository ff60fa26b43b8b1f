"""The steps of a turn: begin, watch the answer, complete. Start reading here."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from relay_addon import journal
from relay_addon.config import Config
from relay_addon.engine.identify import identify
from relay_addon.engine.injection import Injection
from relay_addon.engine.keeper import Keeper
from relay_addon.engine.lineage import inherit, stored
from relay_addon.engine.quotas import Quotas
from relay_addon.engine.sessions import Session, Sessions
from relay_addon.engine.summaries import Summaries
from relay_addon.engine.turn import Caller, Identity, Payload, Turn
from relay_addon.engine.work import Background
from relay_addon.handoff.quota import CUTOFF, PLAN, Quota
from relay_addon.protocols.body import TURN_STATE, entries
from relay_addon.protocols.documents import text
from relay_addon.providers.base import Headers
from relay_addon.providers.refusals import Refusal, refusal_in_event
from relay_addon.routing.logins import Logins, Member
from relay_addon.routing.router import Route, Router, preference
from relay_addon.settings import DEFAULT_COMBO, Combo
from relay_addon.upstream import Network, Upstream

_LAST_REFRESH = 10


class Relay:
    def __init__(self, config: Config, network: Network, clock: Callable[[], float]) -> None:
        self.config = config
        self.clock = clock
        self.upstream = Upstream(network)
        self.keeper = Keeper(config.db)
        self.sessions = Sessions(self.keeper, clock)
        self.quotas = Quotas(self.keeper, self.upstream, clock)
        self.logins = Logins(self.upstream, clock)
        self.injection = Injection(self.sessions, self.quotas, clock)
        self.summaries = Summaries(self.sessions, self.quotas, self.upstream, clock)
        self.background = Background()
        self.router = Router(self.logins, self.quotas, clock)
        self._past_threshold: set[tuple[str, str, float]] = set()

    def reconfigure(self, config: Config, network: Network) -> None:
        self.config, self.upstream.network = config, network
        self.keeper.move_to(config.db)

    def busy(self) -> bool:
        return bool(self.background.tasks or self.keeper.writing or self.logins.refreshing)

    async def finish(self, seconds: float) -> None:
        """Give what would be lost at exit a moment to reach the disk. Summaries are abandoned."""
        if refreshes := self.logins.refreshing:
            journal.say("Waiting for the refresh of a login, which would otherwise be lost.")
            await asyncio.wait(refreshes, timeout=_LAST_REFRESH)
        if tasks := self.injection.background.tasks:
            await asyncio.wait(tasks, timeout=seconds / 2)
        if self.keeper.writing:
            await asyncio.wait([self.keeper.writing], timeout=seconds / 2)

    async def begin(self, caller: Caller, payload: Payload | None) -> Turn:
        """Decide who serves a request and what it must carry. None is the opening of a socket."""
        identity = await identify(self.sessions, caller, payload)
        if await self.sessions.refresh(identity.session, (caller.connection, caller.account.id)):
            await self.quotas.load()
        return await self._attempt(caller, payload or Payload(), identity)

    async def again(self, turn: Turn) -> Turn:
        """The next attempt at a request that the relay sends again itself."""
        return await self._attempt(turn.caller, turn.payload, turn.identity)

    async def _attempt(self, caller: Caller, payload: Payload, identity: Identity) -> Turn:
        combo = self.config.combos.get(caller.combo) or self.config.combos[DEFAULT_COMBO]
        route = await self.route(caller, payload, combo, identity)
        turn = Turn(caller, payload, combo, identity, route, self.clock())
        await inherit(self.sessions, turn, self.config.combos)
        await self.injection.prepare(turn)
        return turn

    async def route(
        self, caller: Caller, payload: Payload, combo: Combo, identity: Identity
    ) -> Route:
        if not combo.accounts:
            return Route(Member(caller.account))
        members = await self.router.members(self.config.home, combo, caller.account)
        current = _account_of(identity.session)
        if not current and identity.parent:
            # It starts with encrypted items that perhaps only its parent's account can read.
            parent = identity.session.key._replace(session_id=identity.parent)
            current = _account_of(await stored(self.sessions, parent))
        here = next((member for member in members if member.account.id == current), None)
        if here and not caller.on_socket and payload.parsed and payload.parsed.is_partial:
            # The history is with this account alone, so no other could serve the request.
            return Route(await self.logins.ready(here) or Member(caller.account))
        on_key = here is not None and here.account.provider.bills_per_token
        order = preference(members, current, on_key and await _is_user_turn(payload))
        return await self.router.choose(order, caller.account, caller.host, identity.model)

    def quota(self, turn: Turn) -> Quota:
        """Of the limit that the request drew on, or is expected to."""
        if turn.limit:
            return self.quotas.get(turn.account.id, turn.limit)
        return self.quotas.drawn_on(turn.account.id, turn.identity.model)

    def saw_headers(self, turn: Turn, headers: Headers) -> None:
        quota = turn.account.provider.quota_in_headers(headers, self.clock())
        if quota and quota.windows:
            turn.limit = quota.limit
            self.quotas.note(turn.account, quota, turn.started)

    def saw_event(self, turn: Turn, event: object) -> Refusal | None:
        """Take one event of the answer, or all of an answer that is not a stream."""
        now = self.clock()
        if refusal := refusal_in_event(event, now):
            return refusal
        quota = turn.account.provider.quota_in_event(event, now)
        if quota and quota.windows:
            self.quotas.note(turn.account, quota, turn.started)
            is_own = quota.model and quota.model == turn.identity.model
            if is_own or (quota.limit == PLAN and not turn.limit):
                turn.limit = quota.limit
        elif text(event, "type") == "response.metadata":
            turn.turn_state = text(event, "headers", TURN_STATE) or turn.turn_state
        elif not turn.reply.completed:
            turn.reply.take(event)
            if turn.reply.completed and turn.kind != "prewarm":
                self._complete(turn)
        return None

    def _complete(self, turn: Turn) -> None:
        turn.session.bounces = 0
        if turn.limit:
            self.quotas.drew_on(turn.account.id, turn.identity.model, turn.limit)
        self.quotas.served(turn.account, self.quota(turn).limit, turn.started)
        if not turn.is_work:
            return
        self.injection.complete(turn)
        if turn.limit and not self.quota(turn).reached(turn.combo.settings.threshold):
            self._past_threshold.discard(_crossing(turn))
        elif turn.account.provider.usage_path:
            self.background.start(self._look_ahead(turn), "No summary was prepared")

    async def _look_ahead(self, turn: Turn) -> None:
        settings, account = turn.combo.settings, turn.account
        watched = account.provider.name in settings.providers
        if not turn.limit:
            if not watched:
                return
            await self.quotas.fetch(account, turn.host)
            turn.limit = self.quota(turn).limit
            self.sessions.update(turn.session, replace(turn.session.state, limit=turn.limit))

        quota = self.quota(turn)
        if not quota.reached(settings.threshold):
            self._past_threshold.discard(_crossing(turn))
            return
        if _crossing(turn) not in self._past_threshold:
            self._past_threshold.add(_crossing(turn))
            late = " No quota is spent on summaries now." if quota.reached(CUTOFF) else ""
            threshold = f"past the {settings.threshold:g}% threshold"
            journal.say(f"Quota: {account.label} has used {quota}, {threshold}.{late}")
        # The turn after a compaction brings the history that the summary should start from.
        if watched and not turn.compacts and (job := await self.summaries.prepare(turn)):
            self.background.start(self.summaries.run(job), "No summary was stored")


def _account_of(session: Session) -> str:
    return session.chosen or session.state.account


def _crossing(turn: Turn) -> tuple[str, str, float]:
    return turn.account.id, turn.limit, turn.combo.settings.threshold


async def _is_user_turn(payload: Payload) -> bool:
    """Whether the request ends in something that the user has just typed."""
    if not payload.data and not payload.parsed:
        return False
    kinds = [entry.kind for entry in entries((await payload.body()).items[-4:])]
    return [kind for kind in kinds if kind not in ("context", "system")][-1:] == ["request"]
