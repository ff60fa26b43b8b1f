"""The choice of an account from a combo."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from relay_addon.handoff.quota import PLAN, RECHECK, Quota
from relay_addon.providers.base import Account
from relay_addon.routing.logins import Logins, Member
from relay_addon.settings import CLIENT, Combo

_PATIENCE = 3
"""Seconds that a turn waits to learn an account's quota."""


class Route(NamedTuple):
    member: Member
    last_resort: bool = False
    """No account of the combo has quota left, so this is the client's own."""
    earliest_reset: float | None = None
    has_refused: bool = False
    """The last resort refused its last request; one that is merely at 100% may have credits."""


class Meter(Protocol):
    def get(self, account_id: str, limit: str) -> Quota: ...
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
        self, members: Sequence[Member], client: Account, host: str, limit: str
    ) -> Route:
        """The first of `members` that has quota left."""
        for candidate in members:
            # A spent login is not worth a refresh until its quota is due to be fetched again.
            if self._spent(candidate, limit) and not self._is_old(candidate, limit):
                continue
            member = await self._logins.ready(candidate)
            if member and not await self._measure(member, host, limit) and member.enrolment:
                self._logins.rejected(member)
                if member := await self._logins.ready(member):
                    await self._measure(member, host, limit)
            if member and not self._spent(member, limit):
                return Route(member)
        own = Member(client)
        resets = (self._quota(member, limit).returns_at for member in (*members, own))
        ahead = (reset for reset in resets if reset and reset > self._clock())
        return Route(own, True, min(ahead, default=None), self._quota(own, limit).refused)

    async def _measure(self, member: Member, host: str, limit: str) -> bool:
        """Renew an old reading where it matters. False if the provider rejects the token."""
        # A spent account may return early. An enrolled one at 100% would spend bought credits.
        matters = member.enrolment or self._spent(member, limit)
        if not matters or not self._is_old(member, limit):
            return True
        try:
            return await asyncio.wait_for(self._meter.fetch(member.account, host), _PATIENCE)
        except TimeoutError:
            return True

    def _quota(self, member: Member, limit: str) -> Quota:
        """An account that lacks a model's own allowance draws on its plan."""
        own = self._meter.get(member.account.id, limit)
        return own if own.windows or own.refused else self._meter.get(member.account.id, PLAN)

    def _spent(self, member: Member, limit: str) -> bool:
        return self._quota(member, limit).spent(self._clock())

    def _is_old(self, member: Member, limit: str) -> bool:
        return self._clock() - self._quota(member, limit).read_at >= RECHECK
