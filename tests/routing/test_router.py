import asyncio

import pytest

from relay_addon.handoff.quota import PLAN, Quota, Window
from relay_addon.providers import CODEX, OPENAI
from relay_addon.providers.base import Account
from relay_addon.routing.enrolment import Enrolment
from relay_addon.routing.logins import Logins, Member
from relay_addon.routing.router import Router, preference
from relay_addon.upstream import Network, Upstream

NOW = 1_790_000_000


def member(name, provider=CODEX):
    enrolment = None if name == "a" else Enrolment(name, name, name)
    return Member(Account(name, name, provider, {}), enrolment)


A, B, C, KEY = member("a"), member("b"), member("c"), member("key", OPENAI)


def used(percent, *, age=0, resets_in=900, **fields):
    return Quota((Window(percent, 18000, NOW + resets_in),), read_at=NOW - age, **fields)


class Meter:
    """`known` is what the relay has read, and `truth` what the usage endpoint would say."""

    def __init__(self, known, truth=None):
        self.known, self.truth, self.asked = known, truth or {}, []

    def get(self, account_id, limit=PLAN):
        quota = self.known.get(account_id, Quota())
        return quota if quota.limit == limit else Quota(limit=limit)

    def drawn_on(self, account_id, model):
        return self.get(account_id, "fox" if model == "spark" else PLAN)

    async def fetch(self, account, host):
        self.asked.append(account.id)
        self.known[account.id] = self.truth.get(account.id, used(0))
        return True

    def choose(self, *members, model="usual"):
        router = Router(Logins(Upstream(Network()), lambda: NOW), self, lambda: NOW)
        return asyncio.run(router.choose(members, A.account, "chatgpt.com", model))


@pytest.mark.parametrize(
    ("current", "user_turn", "order"),
    [
        ("", True, [A, KEY, B]),
        ("removed", False, [A, KEY, B]),
        ("b", True, [B, A, KEY]),
        ("key", False, [KEY, A, B]),
        ("key", True, [A, B, KEY]),
    ],
)
def test_a_session_prefers_its_account_unless_a_user_turn_can_leave_a_key(
    current, user_turn, order
):
    assert preference([A, KEY, B], current, user_turn) == order


@pytest.mark.parametrize(
    ("known", "truth", "chosen", "asked"),
    [
        ({}, {}, A, []),
        ({"a": used(99, age=9999)}, {}, A, []),
        ({"a": used(100)}, {}, B, ["b"]),
        ({"a": used(10, refused=True), "b": used(50)}, {}, B, []),
        ({"a": used(100, resets_in=-5), "b": used(50)}, {}, B, []),
        ({"a": used(100, age=60)}, {}, A, ["a"]),
        ({"a": used(100), "b": used(50, age=60)}, {"b": used(100)}, C, ["b", "c"]),
    ],
)
def test_the_first_with_quota_serves_and_only_doubtful_readings_are_renewed(
    known, truth, chosen, asked
):
    meter = Meter(known, truth)
    route = meter.choose(A, B, C)
    assert (route.member, route.last_resort, meter.asked) == (chosen, False, asked)


def test_an_account_without_the_models_allowance_is_judged_by_its_plan():
    meter = Meter({"a": used(100, limit="fox"), "b": used(100), "c": used(5)})
    assert meter.choose(A, B, C, model="spark").member == C
    assert meter.choose(A, B, C).member == A


def test_when_all_are_spent_the_client_serves_and_the_earliest_return_is_known():
    weekly_too = used(100, resets_in=5000, refused=True, refused_until=NOW + 100)
    known = {"a": used(100, resets_in=3000), "b": weekly_too, "c": used(100, resets_in=2000)}
    route = Meter(known | {"key": Quota(read_at=NOW, refused=True)}).choose(B, C, KEY)
    assert route == (A, True, NOW + 2000, False)
