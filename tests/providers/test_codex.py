import base64
import json

import pytest

from relay_addon.handoff.policy import wants_summary
from relay_addon.handoff.quota import PLAN, Window
from relay_addon.providers import CODEX, OPENAI, provider_at

NOW = 1_790_000_000
AUTH = "https://api.openai.com/auth"
HOURS, WEEK = 18_000, 604_800


def token(**claims):
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return f"header.{payload}.signature"


def login(user="u", workspace="w", **claims):
    return token(**{AUTH: {"chatgpt_user_id": user, "chatgpt_account_id": workspace}}, **claims)


def usage(primary=None, secondary=None, **fields):
    windows = {
        f"{slot}_window": window and {"limit_window_seconds": window[0], "used_percent": window[1]}
        for slot, window in (("primary", primary), ("secondary", secondary))
    }
    return windows | fields


@pytest.mark.parametrize(
    ("host", "provider"),
    [
        ("chatgpt.com", CODEX),
        ("EU.ChatGPT.com", CODEX),
        ("api.openai.com", OPENAI),
        ("auth.openai.com", None),
        ("notchatgpt.com", None),
        ("chatgpt.com.example.test", None),
        ("chatgpt.com\n", None),
    ],
)
def test_hosts(host, provider):
    assert provider_at(host) is provider


def test_an_account_is_a_user_in_a_workspace():
    account = CODEX.account(login(), "w")
    assert account == CODEX.account(login(exp=2), "w") == CODEX.account(login())
    assert account != CODEX.account(login(user="colleague"), "w")
    assert account != CODEX.account(login(), "other-workspace")


@pytest.mark.parametrize(
    ("auth", "user"),
    [
        ({"chatgpt_user_id": 5, "user_id": "u"}, "u"),
        ({"chatgpt_account_user_id": "u__w"}, "u__w"),
        ("no object", "subject"),
    ],
)
def test_a_missing_or_odd_claim_gives_way_to_the_next(auth, user):
    assert CODEX.account(token(**{AUTH: auth}, sub="subject"), "w").id == f"{user}/w"


@pytest.mark.parametrize("provider", [CODEX, OPENAI], ids=["codex", "openai"])
@pytest.mark.parametrize("secret", ["sk-opaque", "head.é.tail", "head.W10.tail"])
def test_a_token_that_names_nobody_is_known_by_its_hash(provider, secret):
    account = provider.account(secret)
    assert account == provider.account(secret) != provider.account(f"{secret}x")
    assert secret not in repr(account)


@pytest.mark.parametrize(
    ("limits", "shown", "summarised"),
    [
        (usage((WEEK, 88)), "88% of its weekly quota", True),
        (usage((HOURS, 1), (WEEK, 90)), "90% of its weekly quota", True),
        (usage((HOURS, 96), (WEEK, 90)), "96% of its 5h quota", False),
        (usage(None, (30 * 86400, 0)), "0% of its 30d quota", False),
        (usage((HOURS, "many")), "quota unknown", False),
        (None, "quota unknown", False),
    ],
)
def test_the_fullest_window_counts_and_is_known_by_its_length(limits, shown, summarised):
    (quota,) = CODEX.quotas_in_usage({"rate_limit": limits}, NOW)
    assert str(quota) == shown
    assert wants_summary(quota, 85) is summarised
    assert not quota.spent(NOW)


def test_a_limit_that_is_reached_short_of_100_percent():
    (quota,) = CODEX.quotas_in_usage({"rate_limit": usage((HOURS, 99), limit_reached=True)}, NOW)
    assert quota.spent(NOW)


def test_headers_and_events_read_alike():
    headers = {
        "x-codex-active-limit": "premium",
        "x-codex-primary-used-percent": "87.5",
        "x-codex-primary-window-minutes": "300",
        "x-codex-primary-reset-after-seconds": "900",
        "x-codex-secondary-used-percent": "0",
        "x-codex-secondary-window-minutes": "0",
        "x-codex-bengalfox-primary-used-percent": "100",
    }
    window = {"used_percent": 87.5, "window_minutes": 300, "reset_at": NOW + 900}
    event = {"type": "codex.rate_limits", "rate_limits": {"primary": window, "secondary": None}}

    quota = CODEX.quota_in_headers(headers, NOW)

    assert quota == CODEX.quota_in_event(event, NOW)
    assert (quota.limit, quota.windows) == (PLAN, (Window(87.5, HOURS, NOW + 900),))


def test_a_models_own_allowance_is_kept_apart_from_the_plan():
    own = {"limit_name": "Spark", "metered_feature": "fox", "rate_limit": usage((HOURS, 100))}
    answer = {"rate_limit": usage((HOURS, 10)), "additional_rate_limits": [own, 5]}
    event = {"type": "codex.rate_limits", "limit_id": "fox"}

    plan, spark = CODEX.quotas_in_usage(answer, NOW)

    assert (plan.limit, plan.spent(NOW)) == (PLAN, False)
    assert (spark.limit, spark.model, spark.spent(NOW)) == ("fox", "spark", True)
    assert CODEX.quota_in_event(event, NOW).limit == "fox"
    assert CODEX.quota_in_headers({"x-codex-active-limit": "fox"}, NOW).limit == "fox"
