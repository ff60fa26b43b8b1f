"""The choice of an account from a combo."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from relay_addon.handoff.quota import RECHECK, Quota
from relay_addon.providers.base import Account
from relay_addon.routing.logins import Logins, Member
from relay_addon.settings import CLIENT, Combo

_PATIENCE = 3
"""Seconds that a turn waits in all to learn its accounts' quota."""
_LEAST_PATIENCE = 0.1
_UNFIT_FOR = 10 * 60


class Route(NamedTuple):
    member: Member
    last_resort: bool = False
    """No account of the combo has quota left, so this is the client's own."""
    earliest_reset: float | None = None
    has_refused: bool = False
    """The last resort refused its last request; one that is merely at 100% may have credits."""


class Meter(Protocol):
    def get(self, account_id: str) -> Quota: ...
    def drawn_on(self, account_id: str, model: str) -> Quota: ...
    async def fetch(self, account: Account, host: str) -> bool: ...


def preference(members: Sequence[Member], current: str, user_turn: bool) -> list[Member]:
    """The order in which to try accounts for a session that is on `current`.

    It stays, since a move costs the prompt cache, except that a user's turn leaves an API key.
    """
    staying = [member for member in members if member.account.id == current]
    if user_turn and staying and staying[0].account.provider.bills_per_token:
        staying[:0] = [member for member in members if not member.account.provider.bills_per_token]
    return [*staying, *(member for member in members if member not in staying)]


class Router:
    def __init__(self, logins: Logins, meter: Meter, clock: Callable[[], float]) -> None:
        self._logins = logins
        self._meter = meter
        self._clock = clock
        self._unfit_until: dict[tuple[str, str], float] = {}

    def unfit(self, account: Account, model: str) -> None:
        """The account's plan lacks this model, so it is passed over for a while."""
        self._unfit_until[account.id, model] = self._clock() + _UNFIT_FOR

    async def members(self, home: Path, combo: Combo, client: Account) -> list[Member]:
        def read() -> list[Member | None]:
            own = Member(client)
            return [own if n == CLIENT else self._logins.read(home, n) for n in combo.accounts]

        found = {
            member.account.id: Member(client) if member.account == client else member
            for member in await asyncio.to_thread(read)
            if member
        }
        keys_only = client.provider.bills_per_token
        return [m for m in found.values() if m.account.provider.bills_per_token or not keys_only]

    async def choose(
        self, members: Sequence[Member], client: Account, host: str, model: str
    ) -> Route:
        """The first of `members` that has quota left."""
        deadline = asyncio.get_running_loop().time() + _PATIENCE
        for candidate in members:
            if self._clock() < self._unfit_until.get((candidate.account.id, model), 0):
                continue
            # A spent login is not worth a refresh until its quota is due to be fetched again.
            if self._spent(candidate, model) and not self._is_old(candidate, model):
                continue
            member = await self._logins.ready(candidate)
            works = member and await self._measure(member, host, model, deadline)
            if member and member.enrolment and not works:
                self._logins.rejected(member)
                if member := await self._logins.ready(member):
                    await self._measure(member, host, model, deadline)
            if member and not self._spent(member, model):
                return Route(member)
        own = Member(client)
        resets = (self._quota(member, model).returns_at for member in (*members, own))
        ahead = (reset for reset in resets if reset and reset > self._clock())
        return Route(own, True, min(ahead, default=None), self._quota(own, model).refused)

    async def _measure(self, member: Member, host: str, model: str, deadline: float) -> bool:
        """Renew an old reading where it matters. False if the provider rejects the token."""
        # A spent account may return early. An enrolled one at 100% would spend bought credits.
        matters = member.enrolment or self._spent(member, model)
        if not matters or not self._is_old(member, model):
            return True
        patience = max(deadline - asyncio.get_running_loop().time(), _LEAST_PATIENCE)
        try:
            return await asyncio.wait_for(self._meter.fetch(member.account, host), patience)
        except TimeoutError:
            return True

    def _quota(self, member: Member, model: str) -> Quota:
        """An account that lacks a model's own allowance draws on its plan."""
        own = self._meter.drawn_on(member.account.id, model)
        return own if own.windows or own.refused else self._meter.get(member.account.id)

    def _spent(self, member: Member, model: str) -> bool:
        return self._quota(member, model).spent(self._clock())

    def _is_old(self, member: Member, model: str) -> bool:
        return self._clock() - self._quota(member, model).read_at >= RECHECK
