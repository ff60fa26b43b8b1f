import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relay_addon.handoff.masking import mask, quote

BODY = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
PEM = "-----{} RSA PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"use eyJ{BODY}.eyJ{BODY}.{BODY} now", "use [masked] now"),
        (f"密钥sk-{BODY}。", "密钥[masked]。"),
        (f"sk-proj-{BODY}_x-y", "[masked]"),
        (rf'"line\nghp_{BODY}"', r'"line\n[masked]"'),
        (f"github_pat_{BODY}_{BODY}", "[masked]"),
        ("AKIA" + "ABCDEFGH12345678", "[masked]"),
        (f"xoxb-123-{BODY}", "[masked]"),
        (f"-H 'Authorization: Bearer {BODY}'", "-H 'Authorization: Bearer [masked]'"),
        ("Authorization: Basic dXNlcjpwdzEyMw==", "Authorization: Basic [masked]"),
        ("postgres://a:p@ss@db/x", "postgres://a:[masked]@db/x"),
        ("DB_PASSWORD=hunter make", "DB_PASSWORD=[masked] make"),
        ("KEY=secret", "KEY=[masked]"),
        (f"AWS_SECRET_ACCESS_KEY=/{BODY}abc", "AWS_SECRET_ACCESS_KEY=[masked]"),
        (f'{{"refresh_token": "{BODY}"}}', '{"refresh_token": "[masked]"}'),
        (f"login --token {BODY}", "login --token [masked]"),
        (f"a {PEM.format('BEGIN')}\n{BODY}\nxy==\n{PEM.format('END')} b", "a [masked] b"),
        (f"{PEM.format('BEGIN')}\n{BODY}\nis cut short", "[masked]\nis cut short"),
    ],
)
def test_secrets_are_hidden(text, masked):
    assert mask(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "git show fd07a0a54f36eefc5c09985f143132100bdacf23",
        "019f03e3-3ddb-72c0-93d8-59a737f12c3b",
        "src/task-scheduler-implementation/sk-learn-notes.md",
        "Bearer authentication is required",
        "token = read_token(path2)",
        "token: string; sort_key=created_at; max_tokens=100000",
        "GITHUB_TOKEN=$TOKEN SSH_KEY=~/.ssh/id_ed25519 run",
        "https://example.com:8080/a@b git@example.com:a/b.git",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(max_size=30), st.integers(0, 80))
def test_no_clip_leaves_half_a_token(before, limit):
    assert "ghp_" not in quote(f"{before} ghp_{BODY}", limit)
