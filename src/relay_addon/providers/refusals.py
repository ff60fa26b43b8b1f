"""The errors that the relay can do something about. Both providers write them alike."""

from typing import Literal, NamedTuple

from relay_addon.protocols.documents import dig, number, text
from relay_addon.providers.base import Headers

_LONG_WAIT = 30 * 60
"""A 429 that asks for more seconds than this is a usage limit, not a throttle."""
_LOGIN_CODES = {
    "token_expired",
    "token_invalidated",
    "token_revoked",
    "account_deactivated",
    "deactivated_workspace",
}


class Refusal(NamedTuple):
    kind: Literal["limit", "encrypted", "login", "model", "other"]
    message: str
    resets_at: float | None = None
    headers: Headers = {}  # noqa: RUF012 (never changed)


def refusal_in_response(status: int, headers: Headers, document: object, now: float) -> Refusal:
    places = (dig(document, "error"), dig(document, "response", "error"), dig(document, "detail"))
    error = next(filter(None, places), document)
    names = {text(error, "type"), text(error, "code")}
    message = text(error, "message") or text(error) or "no reason given"
    wait = number(error, "resets_in_seconds") or number(dict(headers), "retry-after")
    if "usage_not_included" not in names and (
        names & {"usage_limit_reached", "insufficient_quota"}
        or "usage limit" in message.lower()
        or (status == 429 and (wait or 0) > _LONG_WAIT)
    ):
        resets_at = number(error, "resets_at") or (now + wait if wait else None)
        return Refusal("limit", message, resets_at, headers)
    if "invalid_encrypted_content" in names or "encrypted content" in message.lower():
        return Refusal("encrypted", message)
    if status == 401 or names & _LOGIN_CODES:
        return Refusal("login", message)
    if names & {"usage_not_included", "model_not_found"} or "model is not supported" in message:
        return Refusal("model", message)
    return Refusal("other", message)


def refusal_in_event(event: object, now: float) -> Refusal | None:
    if text(event, "type") not in ("error", "response.failed") and not dig(event, "error"):
        return None
    status = number(event, "status") or number(event, "status_code") or 0
    fields = dig(event, "headers")
    pairs = fields.items() if isinstance(fields, dict) else ()
    headers = {name.lower(): str(value) for name, value in pairs}
    return refusal_in_response(int(status), headers, event, now)


def limit_error(resets_at: float | None, now: float) -> dict[str, object]:
    """A usage limit in the form from which Codex shows the time of the reset."""
    error = {"type": "usage_limit_reached", "message": "The usage limit has been reached"}
    if resets_at is None:
        return {**error}
    return {**error, "resets_at": int(resets_at), "resets_in_seconds": max(int(resets_at - now), 0)}
