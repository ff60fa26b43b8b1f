"""Enrolled accounts in use: read again before each request, and refreshed when due."""

import asyncio
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from shlex import quote
from typing import NamedTuple

lazy from filelock import AsyncFileLock

from relay_addon import journal
from relay_addon.home import write_private
from relay_addon.protocols.documents import load, text
from relay_addon.providers import OPENAI
from relay_addon.providers.base import Account
from relay_addon.providers.codex import CLIENT_ID, REFRESH_URL
from relay_addon.routing import enrolment
from relay_addon.routing.enrolment import Enrolment, EnrolmentError, HalfWritten, Login
from relay_addon.upstream import CallError, Upstream

_EARLY = 300
"""Seconds before its expiry at which a token is refreshed."""
_PAUSE = 60
_REFRESH_TIMEOUT = 60
_PATIENCE = 15
"""How long a turn waits for a refresh. The refresh itself goes on, or its tokens would be lost."""
_TOKENS = ("id_token", "access_token", "refresh_token")


class Member(NamedTuple):
    """An account of a combo. The client's own has no enrolment."""

    account: Account
    enrolment: Enrolment | None = None
    login: Login | None = None

    def __str__(self) -> str:
        return self.enrolment.name if self.enrolment else self.account.label


class DeadLogin(Exception):
    """The provider will never take this refresh token."""


class _Renewal(NamedTuple):
    """The outcome of a refresh, until it is on disk."""

    replaces: str
    """The refresh token that the file held."""
    tokens: dict[str, str]


@dataclass(repr=False)
class _Health:
    last_read: Login | None = None
    unsaved: _Renewal | None = None
    rejected: Account | None = None
    dead_token: str | None = None
    refreshed_at: float = 0
    paused_until: float = 0
    file_lock: threading.Lock = field(default_factory=threading.Lock)


class Logins:
    def __init__(self, upstream: Upstream, clock: Callable[[], float]) -> None:
        self._upstream = upstream
        self._clock = clock
        self._health: dict[str, _Health] = {}
        self._refreshes: dict[str, asyncio.Task[Login | None]] = {}

    @property
    def refreshing(self) -> list[asyncio.Task[Login | None]]:
        return [task for task in self._refreshes.values() if not task.done()]

    def _of(self, entry: Enrolment) -> _Health:
        return self._health.setdefault(entry.account_id, _Health())

    def read(self, home: Path, name: str) -> Member | None:
        """Reads files, so not for the event loop."""
        try:
            entry = enrolment.find(home, name)
            if entry is None:
                raise EnrolmentError(f"Enrol it again with: context-relay accounts add {name}")
            if entry.api_key:
                return Member(OPENAI.account(entry.api_key), entry)
            login = self._read_login(entry, or_last=True)
        except EnrolmentError as error:
            journal.warn(f"Account {name} is skipped. {error}")
            return None
        return Member(login.account, entry, login)

    def _read_login(self, entry: Enrolment, *, or_last: bool = False) -> Login:
        """The login as it is now. Also saves a renewal, unless the file has had a newer login."""
        health, folder = self._of(entry), Path(entry.codex_home)
        with health.file_lock:
            try:
                login = enrolment.read_login(folder)
            except HalfWritten:
                if or_last and health.last_read:
                    return health.last_read
                time.sleep(0.05)
                login = enrolment.read_login(folder)
            if login.account.id != entry.account_id:
                raise EnrolmentError(f"{folder} now holds another account. {_mend(entry)}")
            renewal, health.unsaved = health.unsaved, None
            if renewal and renewal.replaces == login.refresh_token:
                login = self._renewed(login, renewal.tokens)
                health.unsaved = None if _save(entry, login) else renewal
            health.last_read = login
            return login

    def _renew(self, entry: Enrolment, old: Login, tokens: dict[str, str]) -> Login:
        health = self._of(entry)
        with health.file_lock:
            earlier = health.unsaved or _Renewal(old.refresh_token, {})
            health.unsaved = earlier._replace(tokens=earlier.tokens | tokens)
            health.last_read = self._renewed(old, tokens)
        return self._read_login(entry, or_last=True)

    def _renewed(self, login: Login, tokens: dict[str, str]) -> Login:
        document = {
            **login.document,
            "tokens": login.document["tokens"] | tokens,
            "last_refresh": f"{datetime.fromtimestamp(self._clock(), UTC):%Y-%m-%dT%H:%M:%SZ}",
        }
        # Even with an unusable access token, the new refresh token must reach the disk.
        return enrolment.parse_login(document) or login._replace(document=document)

    def rejected(self, member: Member) -> None:
        """The provider answered 401 to this member's token."""
        if member.enrolment:
            health, now = self._of(member.enrolment), self._clock()
            health.rejected = member.account
            current = health.last_read and health.last_read.account.credentials
            just_refreshed = now - health.refreshed_at < _PAUSE
            if not member.login or (just_refreshed and current == member.account.credentials):
                health.paused_until = now + _PAUSE
                self._give_up(member.enrolment, "the provider rejects it")

    async def ready(self, member: Member) -> Member | None:
        """The member with a token that should work, or None if there is none to be had."""
        entry, login = member.enrolment, member.login
        if entry is None:
            return member
        health, now = self._of(entry), self._clock()
        if login is None:
            return member if now >= health.paused_until else None
        may_refresh = now >= health.paused_until and login.refresh_token != health.dead_token
        if may_refresh and not self._lasts(health, login, _EARLY):
            task = self._refreshes.get(entry.account_id)
            if task is None or task.done():
                task = self._refreshes[entry.account_id] = asyncio.create_task(self._refresh(entry))
            if not self._lasts(health, login, _PAUSE):
                await asyncio.wait([task], timeout=_PATIENCE)
            login = (task.result() if task.done() else None) or login
        return Member(login.account, entry, login) if self._lasts(health, login, 0) else None

    def _lasts(self, health: _Health, login: Login, seconds: float) -> bool:
        if health.rejected and health.rejected.credentials == login.account.credentials:
            return False
        return login.expires_at is None or login.expires_at > self._clock() + seconds

    async def _refresh(self, entry: Enrolment) -> Login | None:
        health = self._of(entry)
        lock = Path(entry.codex_home) / ".context-relay.lock"
        try:
            async with AsyncFileLock(lock, timeout=_REFRESH_TIMEOUT, mode=0o600):
                # Another process may have refreshed it, and a refresh token works once.
                login = await asyncio.to_thread(self._read_login, entry)
                if self._lasts(health, login, _EARLY):
                    return login
                tokens = await self._exchange(login.refresh_token)
                health.refreshed_at, health.rejected = self._clock(), None
                return await asyncio.to_thread(self._renew, entry, login, tokens)
        except DeadLogin as error:
            health.dead_token = login.refresh_token
            self._give_up(entry, str(error))
        except (CallError, EnrolmentError, OSError) as error:
            if not isinstance(error, HalfWritten):
                health.paused_until = self._clock() + _PAUSE
            journal.warn(f"The login of {entry.name} was not refreshed: {journal.cause(error)}.")
        return None

    async def _exchange(self, refresh_token: str) -> dict[str, str]:
        form = {
            "client_id": CLIENT_ID,
            "grant_type": "refresh_token",
            "refresh_token": refresh_token,
        }
        answer = await self._upstream.fetch(
            REFRESH_URL,
            {"content-type": "application/json"},
            json.dumps(form).encode(),
            _REFRESH_TIMEOUT,
        )
        document = load(answer.body)
        tokens = {name: token for name in _TOKENS if (token := text(document, name))}
        if answer.status == 200 and tokens:
            return tokens
        code = text(document, "error", "code") or text(document, "error") or text(document, "code")
        final = ("refresh_token_", "invalid_grant", "token_expired", "account_")
        if answer.status == 401 or code.startswith(final):
            raise DeadLogin(f"its login has ended ({code if code.startswith(final) else 401})")
        raise CallError(f"the refresh endpoint answered {answer.status}")

    @staticmethod
    def _give_up(entry: Enrolment, why: str) -> None:
        journal.warn(f"Account {entry.name} is skipped: {why}. {_mend(entry)}")


def _save(entry: Enrolment, login: Login) -> bool:
    path = (Path(entry.codex_home) / "auth.json").resolve()
    try:
        write_private(path, json.dumps(login.document, indent=2).encode())
    except OSError as error:
        journal.warn(
            f"The refreshed login of {entry.name} cannot be written to {path}: "
            f"{error.strerror}. It is kept in memory until it can."
        )
        return False
    return True


def _mend(entry: Enrolment) -> str:
    if entry.api_key:
        return (
            f"Replace the key with: context-relay accounts remove {entry.name} && "
            f"context-relay accounts add {entry.name} --api-key-stdin"
        )
    return f"Sign in as {entry.label} again with: CODEX_HOME={quote(entry.codex_home)} codex login"
