"""Accounts differ in the models that they have, and a model may have an allowance of its own."""

import time

import pytest

from tests.kit import Status
from tests.kit.combos import path
from tests.kit.sharing import *  # noqa: F403

COMBOS = ("b-client", "client-b-c", "client-key")
FULL = {
    "x-codex-active-limit": "fox",
    "x-codex-primary-used-percent": "100",
    "x-codex-primary-window-minutes": "300",
}


@pytest.mark.parametrize("refusal", ["unsupported", "not included"])
def test_an_account_that_lacks_the_model_is_passed_over(
    backend, logins, combo, codex, transport, refusal
):
    a, b, c = logins("abc")
    relay = combo("client", b, c)
    user = codex(relay, a, model="gpt-5.5")
    assert user.run("Write a parser").clean
    if refusal == "unsupported":
        b.update(refused_models=("gpt-5.5",))
    else:
        not_included = Status(429, {"error": {"type": "usage_not_included", "message": "No."}})
        backend.on_turn = lambda request: not_included if request.account is b else None
    a.spend()
    assert user.resume("Go on").clean
    assert path(backend) == ["a", "c"]
    assert relay.log_lines("Account b lacks gpt-5.5")


def test_a_session_does_not_stay_where_it_was_never_served(backend, logins, combo, client):
    a, b, c = logins("abc")
    relay = combo("client", b, c)
    user = client(relay, a)
    assert user.run("Write a parser").clean
    backend.on_turn = lambda request: Status(400) if request.account is b else None
    a.spend()
    assert not user.resume("Go on").completed
    a.restore()
    relay.clock.advance(61)
    assert user.resume("Go on").clean
    assert path(backend) == ["a", "a"]


def test_a_key_is_left_for_a_model_that_has_quota(backend, combo, client, transport):
    a, key = backend.login("a"), backend.api_key("key")
    error = {"type": "usage_limit_reached", "resets_at": int(time.time()) + 86400}
    refusal = Status(429, {"error": error}, FULL, "limit")
    backend.on_turn = lambda r: refusal if r.account is a and r.body["model"] == "spark" else None
    user = client(combo("client", key), a)
    for model in ("gpt-5.5", "spark", "spark", "gpt-5.5"):
        user.model = model
        assert user.resume("Go on").clean
    assert path(backend) == ["a", "key", "key", "a"]
    assert len(backend.find(outcome="limit")) == 1


def test_credits_are_not_spent_past_a_models_allowance(backend, logins, combo, client, transport):
    a, b = logins("ab")
    window = {"used_percent": 100, "limit_window_seconds": 18000, "reset_at": time.time() + 900}
    own = {"limit_name": "Spark", "metered_feature": "fox"}
    usage = b.usage() | {
        "additional_rate_limits": [own | {"rate_limit": {"primary_window": window}}]
    }
    b.usage = usage.copy
    relay = combo(b, "client")
    assert client(relay, a, model="spark").run("Be quick").clean
    assert client(relay, a).run("Take your time").clean
    assert path(backend) == ["a", "b"]
