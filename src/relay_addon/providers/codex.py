"""Codex's backend, paid by a ChatGPT plan with quota windows."""

import base64
import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from relay_addon import journal
from relay_addon.handoff.quota import PLAN, Quota, Window
from relay_addon.protocols.documents import dig, listed, load, number, text
from relay_addon.providers.base import Account, Headers, Provider, fingerprint

REFRESH_URL = "https://auth.openai.com/oauth/token"
CLIENT_ID = "app_EMoamEEZ73f0CkXaXp7hrann"
"""The OAuth client that Codex's tokens were issued to; they can be refreshed under no other."""

_AUTH = "https://api.openai.com/auth"
_PROFILE = "https://api.openai.com/profile"
_SLOTS = ("primary", "secondary")


def claims(token: str) -> object:
    """What a JWT says of itself. Only the provider checks the signature."""
    try:
        return load(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except IndexError, ValueError:
        return None


@lru_cache(maxsize=64)
def _identity(token: str, workspace: str) -> tuple[str, str]:
    said = claims(token)
    names = ("chatgpt_user_id", "user_id", "chatgpt_account_user_id")
    user = next(filter(None, (text(said, _AUTH, name) for name in names)), text(said, "sub"))
    if not user:
        journal.warn("A login's token names no user, so each such token counts as an account.")
        user = f"token-{fingerprint(token)}"
    workspace = workspace or text(said, _AUTH, "chatgpt_account_id")
    email = text(said, _PROFILE, "email") or text(said, "email") or user
    label = f"{email[:80]} ({workspace[:8]})" if workspace else email[:80]
    return journal.printable(f"{user[:100]}/{workspace[:100]}"), journal.printable(label)


def _window(fields: object, now: float) -> Window | None:
    used = number(fields, "used_percent")
    if used is None and dig(fields, "used_percent") is not None:
        journal.warn("The provider reported a quota that is not a percentage; it is ignored.")
    seconds = number(fields, "limit_window_seconds") or 60 * (number(fields, "window_minutes") or 0)
    delay = number(fields, "reset_after_seconds")
    resets_at = number(fields, "reset_at") or (now + delay if delay else None)
    if used is None or not (used or seconds or resets_at):
        return None
    return Window(used, int(seconds) or None, resets_at)


def _quota(windows: Iterable[object], now: float, limit: str = "", model: str = "") -> Quota:
    found = tuple(filter(None, (_window(fields, now) for fields in windows)))
    limit = journal.printable(limit[:100]).strip().lower()
    if limit in ("", PLAN, "premium"):
        return Quota(found, read_at=now)
    return Quota(found, limit, model[:100].lower(), now)


def _usage(limits: object, now: float, limit: str = "", model: str = "") -> Quota:
    quota = _quota((dig(limits, f"{slot}_window") for slot in _SLOTS), now, limit, model)
    return replace(quota, refused=dig(limits, "limit_reached") is True and not quota.reached(100))


class Codex(Provider):
    name = "codex"
    host = "chatgpt.com"
    hosts = re.compile(r"(?:[a-z0-9-]+\.)*chatgpt\.com")
    root = "/backend-api/codex"
    endpoints = ("/responses", "/responses/compact")
    usage_path = "/backend-api/wham/usage"

    def account(self, token: str, workspace: str = "") -> Account:
        credentials = {"authorization": f"Bearer {token}"}
        if workspace:
            credentials["chatgpt-account-id"] = workspace
        return Account(*_identity(token, workspace), self, credentials)

    def quota_in_headers(self, headers: Headers, now: float) -> Quota | None:
        names = ("used-percent", "window-minutes", "reset-at", "reset-after-seconds")
        windows = (
            {name.replace("-", "_"): headers.get(f"x-codex-{slot}-{name}") for name in names}
            for slot in _SLOTS
        )
        return _quota(windows, now, headers.get("x-codex-active-limit", ""))

    def quota_in_event(self, event: object, now: float) -> Quota | None:
        if text(event, "type") != "codex.rate_limits":
            return None
        model = text(event, "limit_name")
        limit = text(event, "limit_id") or text(event, "metered_limit_name") or model
        return _quota((dig(event, "rate_limits", slot) for slot in _SLOTS), now, limit, model)

    def quotas_in_usage(self, usage: object, now: float) -> list[Quota]:
        own = (
            _usage(dig(extra, "rate_limit"), now, feature, text(extra, "limit_name"))
            for extra in listed(usage, "additional_rate_limits")[:20]
            if (feature := text(extra, "metered_feature"))
        )
        return [_usage(dig(usage, "rate_limit"), now), *(q for q in own if q.limit != PLAN)]


CODEX = Codex()
