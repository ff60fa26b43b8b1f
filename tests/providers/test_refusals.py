import pytest

from relay_addon.providers.refusals import limit_error, refusal_in_event, refusal_in_response

NOW = 1_790_000_000
MESSAGE = {"message": "The usage limit has been reached"}
LIMIT = {"type": "usage_limit_reached", "resets_at": NOW + 900}


@pytest.mark.parametrize(
    ("status", "document", "kind"),
    [
        (429, {"error": LIMIT}, "limit"),
        (429, {"error": {"code": "insufficient_quota"}}, "limit"),
        (429, {"error": {"message": "Rate limit exceeded"}}, "other"),
        (429, {"error": {"code": "rate_limit_exceeded"}}, "other"),
        (429, {"error": {"type": "usage_not_included", **MESSAGE}}, "model"),
        (503, {"error": {"code": "server_is_overloaded"}}, "other"),
        (400, {"error": {"code": "invalid_encrypted_content"}}, "encrypted"),
        (400, {"error": {"code": None, "message": "The encrypted content x is bad."}}, "encrypted"),
        (400, {"detail": "Store must be set to false"}, "other"),
        (401, {"detail": "Unauthorized"}, "login"),
        (401, None, "login"),
        (402, {"detail": {"code": "deactivated_workspace"}}, "login"),
        (500, [{"error": 5}], "other"),
    ],
)
def test_kinds(status, document, kind):
    assert refusal_in_response(status, {}, document, NOW).kind == kind


@pytest.mark.parametrize(
    ("wait", "kind", "resets_at"),
    [("20", "other", None), ("soon", "other", None), ("86400", "limit", NOW + 86400)],
)
def test_a_bare_429_is_a_limit_only_if_the_wait_is_long(wait, kind, resets_at):
    refusal = refusal_in_response(429, {"retry-after": wait}, None, NOW)
    assert (refusal.kind, refusal.resets_at) == (kind, resets_at)


@pytest.mark.parametrize(
    ("event", "resets_at"),
    [
        ({"type": "error", "status_code": 429, "error": LIMIT}, NOW + 900),
        ({"type": "error", "status": 429, "headers": {"Retry-After": 7200}}, NOW + 7200),
        ({"type": "response.failed", "response": {"error": LIMIT}}, NOW + 900),
        ({"type": "response.failed", "response": {"error": MESSAGE}}, None),
        ({"type": "error", **MESSAGE}, None),
        ({"type": "error", "error": limit_error(NOW + 5, NOW)}, NOW + 5),
    ],
)
def test_a_limit_in_an_event(event, resets_at):
    refusal = refusal_in_event(event, NOW)
    assert (refusal.kind, refusal.resets_at) == ("limit", resets_at)


@pytest.mark.parametrize(
    "event",
    [
        {"type": "response.output_item.done", "item": MESSAGE},
        {"type": "response.completed", "response": {"error": None}},
        {"id": "resp_1", "error": None, "output": []},
        "usage limit",
    ],
)
def test_what_the_model_says_is_no_refusal(event):
    assert refusal_in_event(event, NOW) is None
