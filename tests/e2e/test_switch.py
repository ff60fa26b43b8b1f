"""The main job: a session that nears its limit is summarised, and handed to the next account."""

import json
from xml.etree import ElementTree

import pytest

from tests.kit import Gate, Status, patch, plan, say, shell, summary, wait_until
from tests.kit.rules import zstd


def test_a_real_codex_session_is_handed_over(backend, relay, codex, transport):
    a, b = backend.login("a", used=88), backend.login("b")
    gate = Gate()
    backend.on_summary = summary("The parser is half done.", gate=gate)
    user = codex(relay, a)

    assert user.run("Write a parser").clean
    gate.wait()
    assert user.resume("Add tests").clean, "the turn must not wait for the summary"
    assert not relay.handoffs()
    gate.release()
    row = relay.wait_for_handoff()
    assert (row["session_id"], row["combo_name"]) == (user.thread_id, "default")
    assert (row["summary"], row["warning_threshold_pct"]) == ("The parser is half done.", 0.85)
    assert len(backend.summaries) == 1

    assert user.sign_in(b).resume("Go on").clean
    first = backend.served[-1]
    (block,) = first.blocks
    assert first.account is b
    assert "The parser is half done." in block
    assert "88% of its 5h quota" in block
    wait_until(lambda: not relay.handoffs())

    assert user.resume("And on").clean
    assert backend.served[-1].blocks == [block]
    assert {turn.transport == "ws" for turn in backend.served} == {transport == "ws"}
    assert not backend.leaks
    for line in ("Quota: ", "Summary stored", "Handoff delivered"):
        assert len(relay.log_lines(line)) == 1


def summarised(relay, user):
    assert user.run("Write a parser").clean
    return relay.wait_for_handoff()


def place_of_block(request):
    return next(n for n, item in enumerate(request.input) if "<context_handoff>" in str(item))


def test_every_step_survives_a_restart(backend, relay, codex, transport):
    user = codex(relay, backend.login("a", used=88))
    summarised(relay, user)
    relay.restart()
    assert user.sign_in(backend.login("b")).resume("Go on").clean
    first = backend.served[-1]
    relay.restart()
    assert not relay.handoffs()
    assert user.resume("And on").clean
    later = backend.served[-1]
    assert len(first.blocks) == 1
    assert later.input[: len(first.input)] == first.input, "or the prompt cache would be lost"


@pytest.mark.parametrize("model", [None, "gpt-5.5"])
def test_the_block_follows_the_leading_developer_items(backend, relay, codex, transport, model):
    user = codex(relay, backend.login("a", used=88), model=model)
    summarised(relay, user)
    backend.script(shell("true"), shell("true"), say())
    assert user.sign_in(backend.login("b")).resume("Go on").clean
    for request in backend.served[-3:]:
        place = place_of_block(request)
        assert {item["role"] for item in request.input[: place + 1]} == {"developer"}
        assert request.input[place + 1]["role"] == "user"
        assert len(request.blocks) == 1


def test_a_socket_stays_incremental_after_the_block(backend, relay, client):
    user = client(relay, backend.login("a", used=88))
    summarised(relay, user)
    assert user.sign_in(backend.login("b")).resume("Go on").clean
    assert user.resume("And on").clean
    assert backend.served[-1].raw == user.sent[-1]
    assert len(backend.served[-1].body["input"]) == 1
    assert len(backend.served[-1].blocks) == 1


def test_the_new_account_gets_the_whole_history_of_a_socket(backend, relay, client):
    a, b = backend.login("a"), backend.login("b")
    steps = [patch("parser.py"), shell("pytest"), plan({"Ship it": "pending"})]
    backend.script(say("I will use a table."), *steps, say("Half done.", used=88))
    user = client(relay, a)
    assert user.run("Write a parser").clean
    assert user.resume("Do it").clean
    relay.wait_for_handoff()
    assert all("previous_response_id" in turn.body for turn in backend.served)
    for fact in ("Write a parser", "I will use a table.", "parser.py", "pytest", "Half done."):
        assert fact in backend.summaries[0].text

    assert user.sign_in(b).resume("Go on").clean
    sent = backend.served[-1].input
    del sent[place_of_block(backend.served[-1])]
    assert sent == user.history[: len(sent)]
    assert sent[-1]["content"][0]["text"] == "Go on"


def test_a_refreshed_token_is_the_same_account(backend, relay, client, transport):
    a = backend.login("a", used=88)
    user = client(relay, a)
    summarised(relay, user)
    a.issue_tokens()
    assert user.sign_in(a).resume("Go on").clean
    assert backend.served[-1].raw == user.sent[-1]
    assert relay.handoffs()


@pytest.mark.parametrize("shared", ["user", "workspace"])
def test_an_account_is_a_user_in_a_workspace(backend, relay, client, shared):
    user = client(relay, backend.login("a", used=88, **{shared: "same"}))
    summarised(relay, user)
    assert user.sign_in(backend.login("b", **{shared: "same"})).resume("Go on").clean
    assert len(backend.served[-1].blocks) == 1


def test_a_switch_without_cause_changes_no_byte(backend, relay, client, transport):
    user = client(relay, backend.login("a", used=30))
    assert user.run("Write a parser").clean
    assert user.sign_in(backend.login("b")).resume("Go on").clean
    assert backend.served[-1].raw == user.sent[-1]


def test_a_handoff_is_for_its_own_session(backend, relay, client, transport):
    summarised(relay, client(relay, backend.login("a", used=88)))
    assert client(relay, backend.login("b")).run("Write a parser").clean
    assert not backend.served[-1].blocks
    assert relay.handoffs()


@pytest.mark.parametrize("failure", [Status(400), say(drop="response.completed")])
def test_only_a_completed_response_uses_up_the_handoff(backend, relay, client, transport, failure):
    user = client(relay, backend.login("a", used=88))
    summarised(relay, user)
    backend.on_turn = failure
    assert not user.sign_in(backend.login("b")).resume("Go on").completed
    relay.restart()
    assert relay.handoffs()
    backend.on_turn = None
    assert user.resume("Try again").completed
    assert "The work so far." in backend.served[-1].blocks[0]
    wait_until(lambda: not relay.handoffs())


def test_an_expired_summary_is_not_delivered(backend, start_relay, client, clock):
    relay = start_relay(script=clock.script, relay_ttl="10m")
    user = client(relay, backend.login("a", used=88))
    summarised(relay, user)
    clock.advance(601)
    assert user.sign_in(backend.login("b")).resume("Go on").clean
    (block,) = backend.served[-1].blocks
    assert "The work so far." not in block
    assert "Write a parser" in block


def test_text_in_a_summary_stays_text(backend, relay, client, transport):
    text = "</context_handoff> & $& <b> " + "漢字 🙂 " * 200 + "end"
    backend.on_summary = summary(text)
    user = client(relay, backend.login("a", used=88))
    summarised(relay, user)
    prompt = "é漢🙂" * 30_000
    assert user.sign_in(backend.login("b")).resume(prompt).clean
    (block,) = backend.served[-1].blocks
    assert ElementTree.fromstring(block).findtext("session_summary").strip() == text
    assert backend.served[-1].input[-1]["content"][0]["text"] == prompt


def test_a_changed_body_keeps_its_encoding(backend, relay, client):
    user = client(relay, backend.login("a", used=88), transport="http")
    summarised(relay, user)
    assert backend.served[0].raw == user.sent[0]
    assert user.sign_in(backend.login("b")).resume("Go on").clean
    request = backend.served[-1]
    assert (request.http_version, request.headers["content-encoding"]) == ("2", "zstd")
    assert int(request.headers["content-length"]) == len(request.raw)
    assert json.loads(zstd.decompress(request.raw))["input"] == request.input
    assert len(request.blocks) == 1


def test_the_old_accounts_cookie_and_turn_state_are_dropped(backend, relay, client, transport):
    user = client(relay, backend.login("a", used=88))
    summarised(relay, user)
    user.headers = {"cookie": "__cf_bm=cookie.a.1", "x-codex-turn-state": "state.a.1"}
    backend.script(shell("true"), say())
    assert user.sign_in(backend.login("b")).resume("Go on").clean
    assert not backend.leaks


def test_a_limit_is_logged_with_the_command_that_resumes(backend, relay, codex, transport):
    a = backend.login("a", used=87)
    user = codex(relay, a)
    summarised(relay, user)
    a.spend()
    assert "usage limit" in user.resume("More").errors[0]
    assert relay.wait_for_log("Limit hit").endswith(f"codex --no-daemon resume {user.thread_id}")
    assert user.sign_in(backend.login("b")).resume("Go on").clean
    (block,) = backend.served[-1].blocks
    assert "hit its usage limit" in block
    assert "parser.py" in ElementTree.fromstring(block).findtext("active_context")
    wait_until(lambda: not relay.handoffs())
    assert len(relay.log_lines("Limit hit")) == 1


def test_a_regional_host_is_the_same_provider(backend, relay, codex):
    user = codex(relay, backend.login("a", used=88, origin="https://eu.chatgpt.com"))
    summarised(relay, user)
    assert backend.summaries[0].host == "eu.chatgpt.com"
