"""Which of a combo's accounts serves a request."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.kit import Gate, Status, patch, say, shell
from tests.kit.combos import auth_file, path
from tests.kit.sharing import *  # noqa: F403

COMBOS = ("b", "b-c", "client-b", "client-b-c", "client-b-key", "client-key")
MINUTE = 61


def test_a_session_stays_where_it_moved_and_a_new_one_starts_at_the_top(
    backend, logins, combo, client, transport
):
    a, b = logins("ab")
    relay = combo("client", b)
    user = client(relay, a)
    assert user.run("Write a parser").clean
    assert {request.account for request in backend.requests} == {a}

    a.spend(resets_in=6 * 86400)
    assert user.resume("Go on").clean
    assert client(relay, a).run("Another task").clean
    assert path(backend) == ["a", "b", "b"]
    assert len(backend.find(outcome="limit")) == 1
    assert not backend.served[-1].blocks

    a.restore()
    relay.clock.advance(MINUTE)
    assert client(relay, a).run("A third task").clean
    assert backend.served[-1].account is a
    for number in range(60):
        if number % 20 == 0:
            user.sign_in(a)
        assert user.resume("More").clean

    _, *moved = backend.find(kind="turn", outcome="completed", thread_id=user.thread_id)
    assert [request.account for request in moved] == [b] * 61
    assert {request.body["prompt_cache_key"] for request in moved} == {user.thread_id}
    (block,) = moved[0].blocks
    place = next(n for n, item in enumerate(moved[0].input, 1) if "context_handoff" in str(item))
    assert all(request.input[:place] == moved[0].input[:place] for request in moved)
    assert all(request.blocks == [block] for request in moved)
    assert not backend.leaks


def test_a_summary_moves_with_the_refused_request(backend, logins, combo, http):
    """With a client that, unlike Codex, would show a 503."""
    a, b = logins("ab")
    a.used = 87
    relay = combo("client", b)
    sender = http(relay, a)
    body = {"model": "gpt-5.5", "instructions": "Be brief.", "stream": True, "store": False}
    body["input"] = [{"role": "user", "content": "Écris un parseur"}]

    def post():
        url = "https://chatgpt.com/backend-api/codex/responses"
        return sender.post(url, json=body, headers={"session-id": "one"})

    assert post().is_success
    relay.wait_for_log("Summary stored")
    a.spend()
    answer = post()

    assert answer.is_success
    assert "response.completed" in answer.text
    assert "set-cookie" not in answer.headers
    assert path(backend) == ["a", "b"]
    (block,) = backend.served[-1].blocks
    assert "The work so far." in block
    assert backend.served[-1].body["instructions"].startswith("Be brief.")
    assert backend.served[-1].body["input"] == body["input"]
    relay.wait_for_log("Handoff delivered.*summary and ledger")


def test_a_short_throttle_moves_nothing(backend, logins, combo, client, transport):
    a, b, c = logins("abc", used=30)
    b.throttle = 1
    relay = combo(b, c)
    user = client(relay, a)

    (error,) = user.run("Hello").errors
    assert error.startswith("429")
    assert '"error": {"message": "Rate limit exceeded"}' in error
    assert user.resume("Again").clean

    assert path(backend) == ["b"]
    assert not backend.find(account=c) + backend.summaries
    assert not relay.log_lines("Limit hit")


@pytest.mark.parametrize("returns", ["a", "b", "b with a new token"])
def test_an_early_reset_is_noticed(backend, logins, combo, client, transport, returns):
    a, b = logins("ab")
    a.spend(resets_in=6 * 86400)
    b.spend(resets_in=5 * 86400)
    relay = combo("client", b)
    user = client(relay, a)
    (error,) = user.run("Hello").errors
    assert "usage_limit_reached" in error
    assert f'"resets_at": {b.limit.reset_at}' in error
    asked = len(backend.find(kind="usage"))
    assert user.resume("Again").errors
    assert len(backend.find(kind="usage")) == asked

    backend.accounts[returns[0]].restore()
    if "token" in returns:
        b.expire()
    relay.clock.advance(MINUTE)

    assert user.resume("Again").clean
    assert path(backend) == [returns[0]]


def test_a_dead_login_is_skipped_until_the_user_signs_in(backend, logins, combo, client):
    a, b, c = logins("abc")
    relay = combo(b, c)
    b.revoke()

    for _ in range(2):
        assert client(relay, a).run("Hello").clean
        relay.clock.advance(MINUTE)
    assert len(backend.find(kind="refresh")) == 1
    (line,) = relay.log_lines("Account b is skipped: its login has ended")
    assert line.endswith(f"CODEX_HOME={auth_file(relay, b).parent} codex login")

    b.issue_tokens()
    b.write_home(auth_file(relay, b).parent)
    assert client(relay, a).run("Hello").clean
    assert path(backend) == ["c", "c", "b"]


def test_a_closed_workspace_and_a_revoked_key_are_skipped(backend, logins, combo, client):
    a, b = logins("ab")
    key = backend.api_key("key")
    relay = combo("client", b, key)
    a.spend()
    key.revoke()
    backend.on_turn = Status(402, {"detail": {"code": "deactivated_workspace"}})

    (error,) = client(relay, a, transport="http").run("Hello").errors

    assert "usage_limit_reached" in error
    assert len(backend.find(kind="refresh")) == 1
    assert len(backend.find(account=key)) == 1
    assert relay.log_lines("Account key is skipped.*accounts add key --api-key-stdin")


def test_a_key_is_the_last_resort_and_is_left_at_the_next_user_turn(
    backend, logins, combo, client, transport
):
    (a,) = logins("a", rejects="others")
    key = backend.api_key("key", refused_models=("gpt-6.3-astra",))
    relay = combo("client", key, key_model="gpt-api")
    user = client(relay, a, headers={"openai-organization": "org-of-a"})
    assert user.run("Write a parser").clean
    assert not relay.log_lines("billed")

    def a_returns(_):
        a.restore()
        relay.clock.advance(MINUTE)
        return shell("true")

    a.spend(resets_in=86400)
    backend.script(a_returns, shell("true"), say())
    assert user.resume("Go on").clean
    assert user.resume("And on").clean

    assert path(backend) == ["a", "key", "key", "key", "a"]
    (line,) = relay.log_lines("billed per token")
    assert user.thread_id in line
    assert "API key key" in line
    first = backend.served[1]
    assert (first.host, first.path) == ("api.openai.com", "/v1/responses")
    assert (first.body["model"], first.encrypted) == ("gpt-api", [])
    left_out = {"chatgpt-account-id", "cookie", "content-encoding", "openai-organization"}
    assert not left_out & first.headers.keys()
    assert {request.outcome for request in backend.find(account=key)} == {"completed"}
    assert backend.served[-1].body["model"] == "gpt-6.3-astra"
    assert len(backend.served[-1].blocks) == 1
    assert not backend.leaks


def test_codex_resumes_on_a_login_after_a_key(backend, logins, combo, codex, transport):
    (a,) = logins("a", rejects="others")
    a.spend(after=1, resets_in=86400)
    backend.script(patch("parser.py"), shell("true"), say())
    relay = combo("client", backend.api_key("key"))
    user = codex(relay, a)
    assert user.run("Write a parser").clean

    a.restore()
    relay.clock.advance(MINUTE)
    backend.script(shell("true"), say())

    assert user.resume("Go on").clean
    assert path(backend) == ["a", "key", "key", "a", "a"]
    assert len(backend.served[-1].blocks) == 1
    assert len(relay.log_lines("billed per token")) == 1
    assert not backend.leaks


def test_a_subagent_starts_on_its_parents_account(backend, logins, combo, client):
    a, b = logins("ab")
    a.spend()
    relay = combo("client", b)
    parent = client(relay, a)
    assert parent.run("Hello").clean
    a.restore()
    relay.clock.advance(MINUTE)

    headers = {"x-codex-parent-thread-id": parent.thread_id}
    assert client(relay, a, source="subagent", headers=headers).run("Help").clean

    assert path(backend) == ["b", "b"]


def test_the_api_host_is_served_by_keys_only(backend, logins, combo, http):
    (b,) = logins("b")
    own, key = backend.api_key("own"), backend.api_key("key")
    own.spend()
    body = {"model": "gpt-5.5", "messages": [{"role": "user", "content": "Hello"}]}

    sender = http(combo("client", b, key), own)
    answer = sender.post("https://api.openai.com/v1/chat/completions", json=body)

    assert answer.json()["choices"][0]["message"]["content"] == "Done."
    assert path(backend) == ["key"]
    assert not backend.find(account=b)


def test_the_default_combo_never_uses_an_enrolled_account(
    backend, logins, combo, client, transport
):
    a, b = logins("ab")
    relay = combo("client", b)
    assert client(relay, a).run("Through the combo").clean
    a.spend()

    (error,) = client(relay, a, proxy_url=relay.plain_url).run("Hello").errors

    assert "usage_limit_reached" in error
    assert not backend.find(account=b)


@pytest.mark.parametrize(
    "fills", ["before", "in a turn", "in a pause", "with no figures", "behind an expired token"]
)
def test_bought_credits_are_never_spent(backend, logins, combo, client, transport, fills):
    a, b = logins("ab")
    b.credits = True
    relay = combo(b)
    user = client(relay, a)
    if fills in ("before", "behind an expired token"):
        b.spend()
        if fills != "before":
            b.expire()
    else:
        backend.script(say(used=10 if fills == "in a pause" else 100))
        assert user.run("Hello").clean
        b.spend()
        b.usage_null = fills == "with no figures"
        relay.clock.advance(0 if fills == "in a turn" else MINUTE)

    assert user.resume("Go on").clean

    assert backend.served[-1].account is a
    assert b.credits_spent == 0


def test_a_slow_answer_does_not_hide_that_an_account_is_full(backend, logins, combo, client):
    a, b = logins("ab")
    relay, gate = combo(b), Gate()
    backend.script(say(used=99, gate=gate), say(used=100))

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(client(relay, a).run, "First")
        gate.wait()
        assert client(relay, a).run("Second").clean
        gate.release()
        assert slow.result().clean

    assert client(relay, a).run("Third").clean
    assert path(backend) == ["b", "b", "a"]


def test_an_account_that_was_removed_is_skipped(backend, logins, combo, client):
    a, b, c = logins("abc")
    relay = combo(b, c)
    user = client(relay, a)
    assert user.run("Hello").clean

    assert relay.cli("accounts", "remove", "b").returncode == 0

    assert user.resume("Go on").clean
    assert path(backend) == ["b", "c"]
    assert relay.log_lines("Account b is skipped.*accounts add b")
