"""Accounts at the fake provider. Tests change their state between requests."""

import base64
import json
import time
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path

WEEK = 7 * 24 * 60
LIMIT_FORMS = ("status", "upgrade", "failed", "event")


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


@dataclass
class Window:
    used: float
    minutes: int = 300
    resets_in: int = 3600

    def __post_init__(self):
        self.reset_at = int(time.time()) + self.resets_in

    @property
    def remaining(self):
        return max(0, self.reset_at - int(time.time()))


@dataclass
class Limit:
    """How a spent account refuses.

    form: "status" is HTTP 429, or an error frame with that status on a socket; "upgrade" refuses
        the WebSocket upgrade too; "failed" and "event" are a `response.failed` and an `error`
        event in a stream that began well.
    after: how many more turns and compactions are served first.
    code: False leaves only the message.
    output: a finished message precedes the refusal in the stream.
    announced: False keeps the last quota in the response; only the usage endpoint says 100%.
    prewarm: warm-up frames are refused too.
    admitted: False keeps the last quota at the usage endpoint.
    call: a shell command that the model asks for ahead of the refusal, after the `output`.
    """

    form: str = "status"
    after: int = 0
    code: bool = True
    output: bool = False
    announced: bool = True
    prewarm: bool = False
    resets_in: int = 900
    admitted: bool = True
    call: str | None = None

    def __post_init__(self):
        if self.form not in LIMIT_FORMS:
            raise ValueError(f"form is {self.form!r}, not one of {LIMIT_FORMS}")
        self.reset_at = int(time.time()) + self.resets_in


@dataclass(eq=False)
class Account:
    """A ChatGPT login or an API key.

    windows: the primary and the secondary; either may be None.
    reports_quota: False leaves quota out of responses, so only the usage endpoint has it.
    usage_null: the usage endpoint answers `rate_limit: null`.
    credits: once spent, it reports 100% and goes on serving; `credits_spent` counts.
    throttle: how many of the next model requests get a burst 429, with `retry_after` if set.
    rejects: encrypted items that it refuses: "others", "compaction" (only others'), "all", None.
    hangs_up: the outcomes, such as "limit", after which it closes the socket that asked.
    rejection: that error's variant: "code", "no_code" or "named" (the message names the item).
    """

    name: str
    is_key: bool = field(default=False, repr=False)
    user: str = field(default="", repr=False)
    workspace: str = field(default="", repr=False)
    origin: str = field(default="https://chatgpt.com", repr=False)
    windows: tuple = field(default_factory=lambda: (Window(10), Window(5, WEEK, 3 * 86400)))
    reports_quota: bool = field(default=True, repr=False)
    usage_null: bool = field(default=False, repr=False)
    limit: Limit | None = None
    credits: bool = field(default=False, repr=False)
    credits_spent: int = field(default=0, repr=False)
    throttle: int = field(default=0, repr=False)
    retry_after: int | None = field(default=None, repr=False)
    rejects: str | None = field(default=None, repr=False)
    rejection: str = field(default="code", repr=False)
    refused_models: tuple = field(default=(), repr=False)
    hangs_up: tuple = field(default=(), repr=False)

    def __post_init__(self):
        self.user = self.user or f"user-{self.name}"
        self.workspace = self.workspace or str(uuid.uuid5(uuid.NAMESPACE_OID, self.name))
        # Each maps a token to the error code that it gets, or to None while it is good.
        self.access_tokens, self.refresh_tokens = {}, {}
        self.issue_tokens()

    def update(self, **state):
        for name, value in state.items():
            getattr(self, name)  # A misspelt name must not pass unnoticed.
            setattr(self, name, value)
        return self

    @property
    def used(self):
        """The primary window's percentage. It is only reported: `spend` makes refusals."""
        return self.windows[0].used

    @used.setter
    def used(self, percent):
        self.windows[0].used = percent

    def spend(self, form="status", **how):
        """Run out of quota; see `Limit`. An API key then answers `insufficient_quota`."""
        self.limit = Limit(form, **how)

    def restore(self, used=0):
        self.limit, self.used = None, used

    @property
    def spent(self):
        return self.limit is not None and self.limit.after <= 0

    def issue_tokens(self, lifetime=10 * 86400):
        """Sign in anew. With a negative lifetime the access token has expired by its own `exp`."""
        self.token = new_id("sk-proj").replace("_", "-") if self.is_key else self._jwt(lifetime)
        self.refresh_token = new_id("rt")
        self.access_tokens[self.token] = None if lifetime > 0 else "token_expired"
        self.refresh_tokens[self.refresh_token] = None

    def expire(self):
        """Refuse the access tokens issued so far, ahead of their `exp`. A refresh mends it."""
        self.access_tokens = dict.fromkeys(self.access_tokens, "token_expired")

    def revoke(self):
        self.access_tokens = dict.fromkeys(self.access_tokens, "token_revoked")
        self.refresh_tokens = dict.fromkeys(self.refresh_tokens, "refresh_token_invalidated")

    @property
    def secrets(self):
        """Every token ever issued, to search logs and stores for."""
        return [*self.access_tokens, *self.refresh_tokens]

    @property
    def headers(self):
        workspace = {} if self.is_key else {"chatgpt-account-id": self.workspace}
        return {"authorization": f"Bearer {self.token}", **workspace}

    def write_home(self, home, **other_keys):
        """Write `auth.json` as `codex login` does, and return the folder."""
        tokens = {
            "id_token": self.token,
            "access_token": self.token,
            "refresh_token": self.refresh_token,
            "account_id": self.workspace,
        }
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        auth = (
            {"auth_mode": "apikey", "OPENAI_API_KEY": self.token}
            if self.is_key
            else {"auth_mode": "chatgpt", "OPENAI_API_KEY": None, "tokens": tokens}
        )
        file = Path(home, "auth.json")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600)
        file.write_text(json.dumps({**auth, "last_refresh": now, **other_keys}))
        return file.parent

    def quota_headers(self):
        headers = {}
        for slot, window in self._reported():
            headers |= {
                "x-codex-plan-type": "plus",
                "x-codex-active-limit": "premium",
                "x-codex-credits-has-credits": str(self.credits),
                f"x-codex-{slot}-used-percent": str(float(window.used if window else 0)),
                f"x-codex-{slot}-window-minutes": str(window.minutes if window else 0),
            }
            if window:
                headers[f"x-codex-{slot}-reset-at"] = str(window.reset_at)
                headers[f"x-codex-{slot}-reset-after-seconds"] = str(window.remaining)
        return headers

    def quota_events(self):
        limits = {
            slot: w
            and {"used_percent": w.used, "window_minutes": w.minutes, "reset_at": w.reset_at}
            for slot, w in self._reported()
        }
        event = {"type": "codex.rate_limits", "plan_type": "plus", "rate_limits": limits}
        return [event | {"credits": self._credits()}] if limits else []

    def usage(self):
        spent = self.spent and self.limit.admitted
        limit = {"allowed": not spent, "limit_reached": spent}
        for slot, window in self._slots(full=spent):
            limit[f"{slot}_window"] = window and {
                "used_percent": round(window.used),
                "limit_window_seconds": window.minutes * 60,
                "reset_after_seconds": window.remaining,
                "reset_at": window.reset_at,
            }
        return {
            "user_id": self.user,
            "account_id": self.workspace,
            "plan_type": "plus",
            "rate_limit": None if self.usage_null else limit,
            "credits": self._credits(),
        }

    def limit_error(self):
        if self.is_key:
            code, message = "insufficient_quota", "You exceeded your current quota."
            return {"type": code, "code": code, "param": None, "message": message}
        details = {
            "type": "usage_limit_reached",
            "plan_type": "plus",
            "resets_at": self.limit.reset_at,
            "resets_in_seconds": max(0, self.limit.reset_at - int(time.time())),
        }
        return {"message": "The usage limit has been reached"} | (
            details if self.limit.code else {}
        )

    def _reported(self):
        if self.is_key or not self.reports_quota:
            return []
        return self._slots(full=self.spent and self.limit.announced)

    def _slots(self, full):
        primary, secondary = self.windows
        if full:
            primary = replace(primary or Window(0), used=100)
            primary.reset_at = self.limit.reset_at
        return [("primary", primary), ("secondary", secondary)]

    def _credits(self):
        balance = "25" if self.credits else "0"
        return {"has_credits": self.credits, "unlimited": False, "balance": balance}

    def _jwt(self, lifetime):
        claims = {
            "sub": f"auth0|{self.user}",
            "exp": int(time.time()) + lifetime,
            "jti": uuid.uuid4().hex,
            "email": f"{self.name}@example.test",
            "https://api.openai.com/profile": {"email": f"{self.name}@example.test"},
            "https://api.openai.com/auth": {
                "chatgpt_account_id": self.workspace,
                "chatgpt_user_id": self.user,
                "chatgpt_account_user_id": f"{self.user}__{self.workspace}",
                "chatgpt_plan_type": "plus",
                "user_id": self.user,
            },
        }
        parts = json.dumps({"alg": "RS256", "typ": "JWT"}), json.dumps(claims), uuid.uuid4().hex
        return ".".join(base64.urlsafe_b64encode(p.encode()).decode().rstrip("=") for p in parts)
