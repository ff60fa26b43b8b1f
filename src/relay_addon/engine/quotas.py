"""Each account's quota: as responses report it, and as the usage endpoint does when they do not."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from relay_addon import journal
from relay_addon.engine.keeper import Keeper
from relay_addon.handoff.quota import PLAN, RECHECK, Quota
from relay_addon.protocols.documents import load
from relay_addon.providers.base import Account
from relay_addon.store import Store
from relay_addon.upstream import Answer, CallError, Upstream

_USAGE_TIMEOUT = 10


class _Fetch(NamedTuple):
    asked_at: float
    account: Account
    accepted: asyncio.Task[bool]


class Quotas:
    def __init__(self, keeper: Keeper, upstream: Upstream, clock: Callable[[], float]) -> None:
        self._keeper = keeper
        self._upstream = upstream
        self._clock = clock
        self._known: dict[tuple[str, str], Quota] = {}
        self._saved: dict[tuple[str, str], Quota] = {}
        self._limits: dict[tuple[str, str], str] = {}
        self._labels: dict[str, str] = {}
        self._fetches: dict[str, _Fetch] = {}

    def get(self, account_id: str, limit: str = PLAN) -> Quota:
        return self._known.get((account_id, limit)) or Quota(limit=limit)

    def label(self, account_id: str) -> str:
        return self._labels.get(account_id, account_id)

    def drawn_on(self, account_id: str, model: str) -> Quota:
        """The model's own allowance on this account, or else the plan."""
        if limit := self._limits.get((account_id, model)):
            return self.get(account_id, limit)
        own = (q for (a, _), q in self._known.items() if a == account_id and q.model == model)
        return next(own if model else iter(()), self.get(account_id))

    def drew_on(self, account_id: str, model: str, limit: str) -> None:
        """An answer's headers name a limit, but not the models that share it."""
        self._limits[account_id, model] = limit

    async def load(self) -> None:
        """Take over what an earlier run, or another relay, has read more recently."""
        for account_id, label, quota in await self._keeper.read(Store.quotas) or ():
            self._labels.setdefault(account_id, label)
            if quota.read_at > self.get(account_id, quota.limit).read_at:
                self._known[account_id, quota.limit] = quota

    def note(self, account: Account, quota: Quota, asked_at: float) -> None:
        """Take a reading from the answer to a request that was sent at `asked_at`."""
        key = account.id, quota.limit
        known = self.get(*key)
        if asked_at <= known.read_at and _severity(quota) < _severity(known):
            return  # The request set out before the account ran out.
        self._known[key] = quota = replace(quota, model=quota.model or known.model)
        self._labels[account.id] = account.label
        saved = self._saved.get(key)
        if not saved or _gist(saved) != _gist(quota) or quota.read_at - saved.read_at > RECHECK:
            self._saved[key] = quota
            save = partial(Store.save_quota, account=account.id, label=account.label, quota=quota)
            self._keeper.later(("quota", key), partial(self._keeper.call, save))

    def served(self, account: Account, limit: str, asked_at: float) -> None:
        known = self.get(account.id, limit)
        if known.refused or not known.read_at:
            self.note(account, Quota(limit=limit, read_at=self._clock()), asked_at)

    def refused(self, account: Account, quota: Quota, until: float | None) -> None:
        windows = quota.windows or self.get(account.id, quota.limit).windows
        now = self._clock()
        refusal = replace(quota, windows=windows, read_at=now, refused=True, refused_until=until)
        self.note(account, refusal, now)

    async def fetch(self, account: Account, host: str) -> bool:
        """Ask the usage endpoint, at most once a minute. False if it rejects this token."""
        if not account.provider.usage_path:
            return True
        last, now = self._fetches.get(account.id), self._clock()
        if last and abs(now - last.asked_at) < RECHECK:
            accepted = await asyncio.shield(last.accepted)
            if accepted or last.account.credentials == account.credentials:
                return accepted
        if self._fetches.get(account.id) is last:
            task = asyncio.create_task(self._fetch(account, host))
            self._fetches[account.id] = _Fetch(now, account, task)
        return await asyncio.shield(self._fetches[account.id].accepted)

    async def _fetch(self, account: Account, host: str) -> bool:
        asked_at, answer = self._clock(), None
        url = f"https://{host}{account.provider.usage_path}"
        with journal.contained("A quota check was skipped"):
            try:
                answer = await self._upstream.fetch(url, account.credentials, None, _USAGE_TIMEOUT)
                self._note_usage(account, answer, asked_at)
            except CallError as error:
                journal.warn(f"The quota of {account.label} could not be fetched: {error}.")
        return not answer or answer.status != 401

    def _note_usage(self, account: Account, answer: Answer, asked_at: float) -> None:
        if answer.status != 200:
            raise CallError(f"the usage endpoint answered {answer.status}")
        usage = load(answer.body)
        if not isinstance(usage, dict):
            raise CallError("the usage endpoint's answer is not a JSON object")
        for quota in account.provider.quotas_in_usage(usage, self._clock()):
            # An answer with no figures is no sign that a full window has emptied.
            if quota.windows or quota.refused or not self.get(account.id, quota.limit).reached(100):
                self.note(account, quota, asked_at)


def _severity(quota: Quota) -> int:
    return quota.exhausted + quota.refused


def _gist(quota: Quota) -> object:
    return quota.refused, [window.used for window in quota.windows]
