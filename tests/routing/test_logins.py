import asyncio
import resource
import time
from contextlib import contextmanager

import pytest

from relay_addon.routing import enrolment
from relay_addon.routing.logins import Logins
from relay_addon.upstream import Network, Upstream


@pytest.fixture
def expired(backend, tmp_path):
    account = backend.login("b")
    account.issue_tokens(lifetime=-1)
    enrolment.add_login(tmp_path, "b", account.write_home(tmp_path / "codex"))
    return account


def logins(backend, clock=time.time):
    return Logins(Upstream(Network(backend.proxy_url, ca_file=str(backend.ca))), clock)


@contextmanager
def full_disk():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_relays_that_share_only_the_files_refresh_once(backend, expired, tmp_path):
    relays = [logins(backend) for _ in range(3)]

    async def all_at_once():
        return await asyncio.gather(*(r.ready(r.read(tmp_path, "b")) for r in relays * 2))

    members = asyncio.run(all_at_once())

    assert [member.account.credentials for member in members] == [expired.headers] * 6
    assert len(backend.requests) == 1


def test_tokens_that_cannot_be_written_are_kept_until_they_can(backend, expired, tmp_path):
    now, first = [time.time()], expired.refresh_token
    relay = logins(backend, lambda: now[0])

    async def refresh_twice():
        member = await relay.ready(relay.read(tmp_path, "b"))
        assert member.account.credentials == expired.headers
        relay.rejected(member)
        now[0] += 61
        return await relay.ready(relay.read(tmp_path, "b"))

    with full_disk():
        member = asyncio.run(refresh_twice())

    assert member.account.credentials == expired.headers
    assert [request.outcome for request in backend.requests] == ["completed"] * 2
    assert enrolment.read_login(tmp_path / "codex").refresh_token == first
    relay.read(tmp_path, "b")
    assert enrolment.read_login(tmp_path / "codex").refresh_token == expired.refresh_token
