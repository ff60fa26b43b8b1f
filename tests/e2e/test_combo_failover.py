"""A turn that hits a limit completes on the combo's next account, and Codex shows nothing of it."""

import re
import time

import pytest

from tests.kit import Gate, patch, say, shell
from tests.kit.combos import path
from tests.kit.sharing import *  # noqa: F403

COMBOS = (
    "b",
    "b-c",
    "client-b",
    "client-b-key",
    "client-b-c",
    "client-b-c-d",
    "client-b-c-d-e-f-g",
)
IN_STREAM = ("failed", "event")


def assert_unnoticed(result, backend, reconnects=0):
    assert result.completed, result
    assert not result.errors
    assert len(result.reconnects) <= reconnects, result.reconnects
    assert not backend.leaks
    assert not backend.find(outcome="invalid") + backend.find(outcome="lost")


def hidden_in_a_stream(transport, form):
    """How many reconnects may show: one, for a limit inside an HTTP 200."""
    return int(transport == "http" and form in IN_STREAM)


def test_one_codex_process_runs_through_two_logins_and_a_key(backend, combo, codex, transport):
    a, b = backend.login("a"), backend.login("b", rejects="others")
    key = backend.api_key("key")
    a.spend(after=2)
    b.spend(after=2)
    steps = [shell(f"echo {n} >> steps") for n in range(4)]
    backend.script(patch("parser.py"), *steps, say("Finished."))
    relay = combo("client", b, key)
    user = codex(relay, a)

    result = user.run("Write a parser")

    assert_unnoticed(result, backend)
    assert result.messages == ["Finished."]
    assert (user.work / "steps").read_text().split() == ["0", "1", "2", "3"]
    assert path(backend) == ["a", "a", "b", "b", "key", "key"]
    blocks = [request.blocks for request in backend.served]
    assert [len(found) for found in blocks] == [0, 0, 1, 1, 1, 1]
    assert blocks[2] == blocks[3]
    assert blocks[4] == blocks[5]
    assert all("parser.py" in found[0] and "usage limit" in found[0] for found in blocks[2:])
    assert backend.served[-1].transport == transport
    relay.wait_for_log("Handoff delivered", 2)
    assert len(relay.log_lines("billed per token")) == 1


@pytest.mark.parametrize(
    ("form", "announced"), [("status", True), ("failed", True), ("failed", False), ("event", False)]
)
def test_each_form_of_limit_in_a_tool_loop(
    backend, logins, combo, codex, transport, form, announced
):
    a, b = logins("ab", used=60)
    a.spend(form, after=2, announced=announced, code=announced)
    backend.script(*(shell(f"echo {n}") for n in range(3)), say("Finished."))

    result = codex(combo("client", b), a).run("Count to two")

    assert_unnoticed(result, backend, hidden_in_a_stream(transport, form))
    assert path(backend) == ["a", "a", "b", "b"]
    assert len(backend.find(outcome="limit")) == 1
    first = backend.served[2]
    assert len(first.blocks) == 1
    assert len(first.items("custom_tool_call_output")) == 2
    assert "previous_response_id" not in first.body
    assert {request.transport for request in backend.served} == {transport}


@pytest.mark.parametrize(
    ("any_client", "form", "kinds"),
    [
        ("codex", "upgrade", {"upgrade"}),
        ("codex", "status", {"prewarm", "turn"}),
        ("codex", "failed", {"prewarm", "turn"}),
        # The stand-in always warms up; `codex exec` may not.
        ("client", "status", {"prewarm"}),
        ("client", "failed", {"prewarm"}),
    ],
    indirect=["any_client"],
)
def test_a_limit_before_any_answer(backend, logins, combo, any_client, form, kinds):
    a, b = logins("ab")
    a.spend(form, prewarm=True)

    assert_unnoticed(any_client(combo("client", b), a).run("Hello"), backend)
    (refused,) = backend.find(outcome="limit")
    assert refused.kind in kinds
    (served,) = backend.served
    assert (served.account, served.transport, served.blocks) == (b, "ws", [])


@pytest.mark.parametrize("call", [False, True])
def test_output_from_before_a_limit_is_not_repeated(backend, logins, combo, codex, transport, call):
    a, b, c, d = logins("abcd")
    for account in (a, b, c):
        command = f"echo {account.name} >> ran" if call else None
        account.spend("failed", output=True, call=command, announced=False, admitted=False)
    user = codex(combo("client", b, c, d), a)

    result = user.run("Hello")

    assert_unnoticed(result, backend, hidden_in_a_stream(transport, "failed"))
    # Whatever the user was shown or the client has run, the next model knows of, once.
    (served,) = backend.served
    assert served.account is d
    shown = result.messages.count("Partial output.")
    assert shown == sum(item["role"] == "assistant" for item in served.items("message"))
    assert shown == 3 or transport == "http"
    assert result.messages[shown:] == ["Done."]
    ran = (user.work / "ran").read_text().split() if call and shown else []
    assert len(ran) == len(set(ran)) == len(served.items("custom_tool_call_output"))


@pytest.mark.parametrize(
    ("form", "admitted"), [("status", True), ("upgrade", False), ("failed", False)]
)
def test_six_spent_accounts_in_one_request(
    backend, logins, combo, codex, transport, form, admitted
):
    a, *spent, last = logins("abcdefg")
    a.spend(form, after=1, announced=admitted)
    for account in spent:
        account.spend(form, announced=admitted, admitted=admitted)
    backend.script(shell("true"), shell("true"), say("Finished."))

    result = codex(combo("client", *spent, last), a).run("Hello")

    assert_unnoticed(result, backend, hidden_in_a_stream(transport, form))
    assert path(backend) == ["a", "g", "g"]
    assert [len(request.blocks) for request in backend.served] == [0, 1, 1]
    refusers = [request.account for request in backend.find(outcome="limit")]
    assert refusers == ([a] if admitted else [a, *spent])


@pytest.mark.parametrize("form", ["upgrade", "status"])
def test_six_accounts_that_refuse_the_opening_of_a_socket(backend, logins, combo, codex, form):
    a, *spent, last = logins("abcdefg")
    for account in (a, *spent):
        account.spend(form, prewarm=True, admitted=False)

    assert_unnoticed(codex(combo("client", *spent, last), a).run("Hello"), backend)
    assert path(backend) == ["g"]


@pytest.mark.parametrize(
    ("form", "when"), [("status", ("limit",)), ("failed", ("limit", "completed"))]
)
def test_a_provider_that_closes_the_socket(backend, logins, combo, codex, form, when):
    a, b, c, d = logins("abcd", hangs_up=when)
    a.spend(form, after=2)
    b.spend(form, admitted=False)
    c.spend(form, after=1)
    backend.script(*(shell("true") for _ in range(4)), say("Finished."))

    assert_unnoticed(codex(combo("client", b, c, d), a).run("Hello"), backend)
    assert path(backend) == ["a", "a", "c", "d", "d"]


def test_a_move_and_then_rejected_items(backend, logins, combo, codex, transport):
    a, b = logins("ab", rejects="others")
    a.spend(after=2)
    backend.script(patch("parser.py"), shell("true", tokens=260_000), shell("true"), say())

    assert_unnoticed(codex(combo("client", b), a).run("Write a parser"), backend)
    assert path(backend) == ["a", "a", "b", "b"]
    assert len(backend.find(outcome="encrypted")) == 1
    (compaction,) = backend.find(kind="compaction", outcome="completed")
    assert compaction.account is b
    assert "parser.py" in compaction.blocks[0]


def test_a_compaction_moves_past_two_spent_accounts_to_a_key(
    backend, logins, combo, codex, transport
):
    a, b = logins("ab")
    key = backend.api_key("key")
    a.spend(after=1)
    b.spend(admitted=False)
    backend.script(patch("parser.py", tokens=260_000), say())

    assert_unnoticed(codex(combo("client", b, key), a).run("Write a parser"), backend)
    assert [request.account for request in backend.find(kind="compaction")] == [a, b, key]
    assert path(backend) == ["a", "key"]


def test_a_compaction_that_is_cut_short_starts_again(backend, logins, combo, client):
    a, b, c = logins("abc")
    a.spend(after=1)
    b.spend("failed", output=True, admitted=False)
    user = client(combo("client", b, c), a)
    user.run("Hello")

    assert_unnoticed(user.compact(), backend, reconnects=1)
    assert [request.account for request in backend.find(kind="compaction")] == [a, b, c]


def test_the_answer_after_a_move_still_streams(backend, logins, combo, client, transport):
    a, b = logins("ab")
    a.spend()
    gate = Gate(before="response.completed")
    backend.on_turn = say(gate=gate)

    def release_on_text(event):
        if event["type"] == "response.output_text.delta":
            gate.release()

    user = client(combo("client", b), a, on_event=release_on_text, timeout=20)
    assert_unnoticed(user.run("Hello"), backend)
    assert path(backend) == ["b"]


@pytest.mark.parametrize(
    ("form", "announced"),
    [("status", False), ("upgrade", True), ("failed", True), ("event", False)],
)
def test_when_all_are_spent_codex_shows_the_earliest_reset(
    backend, logins, combo, codex, transport, form, announced
):
    a, b, c = logins("abc")
    for account, days in ((a, 6), (b, 2), (c, 4)):
        account.spend(form, resets_in=days * 86400, announced=announced, admitted=announced)
    relay = combo("client", b, c)
    user = codex(relay, a)
    reset = time.localtime(b.limit.reset_at)
    shown = rf"hit your usage limit.* {time.strftime('%b', reset)} {reset.tm_mday}\D"

    for reconnects in (hidden_in_a_stream(transport, form), 0):
        result = user.run("Hello")
        (error,) = result.errors
        assert re.search(shown, error)
        assert len(result.reconnects) <= reconnects
    assert relay.log_lines("No account of combo client-b-c has quota left")
    assert not backend.leaks


@pytest.mark.parametrize("noticed_by", ["usage", "upgrade"])
def test_an_enrolled_401_at_the_start_is_mended_by_a_refresh(
    backend, logins, combo, codex, transport, noticed_by
):
    a, b = logins("ab")
    relay = combo(b)
    if noticed_by == "usage":
        b.expire()
    else:
        backend.on_usage = [lambda _: b.expire()]

    assert_unnoticed(codex(relay, a).run("Hello"), backend)
    assert path(backend) == ["b"]
    assert [request.account for request in backend.find(kind="refresh")] == [b]
    refused = [request.kind for request in backend.find(outcome="unauthorized")]
    assert refused == [noticed_by]


@pytest.mark.parametrize("fate", ["expire", "revoke"])
def test_an_enrolled_401_in_a_tool_loop(backend, logins, combo, codex, transport, fate):
    a, b, c = logins("abc")
    relay = combo(b, c)
    backend.script(lambda _: getattr(b, fate)() or shell("true"), shell("true"), say())

    assert_unnoticed(codex(relay, a).run("Hello"), backend)
    assert path(backend) == (["b", "b", "b"] if fate == "expire" else ["b", "c", "c"])
    (refused,) = backend.find(kind="turn", outcome="unauthorized")
    assert refused.transport == transport
    assert [request.account for request in backend.find(kind="refresh")] == [b]
    assert len(relay.log_lines("b is skipped.*CODEX_HOME=.* codex login")) == (fate == "revoke")


def test_a_throttle_after_two_limits_keeps_its_delay(backend, logins, combo, codex):
    a, b, c = logins("abc")
    user = codex(combo("client", b, c), a)
    assert user.run("Write a parser").clean
    a.spend()
    b.spend(admitted=False)
    c.update(throttle=1, retry_after=1)
    assert user.resume("Go on").completed


def test_the_turn_state_of_an_account_that_failed_goes_no_further(backend, logins, combo, codex):
    a, b, c = logins("abc")
    user = codex(combo("client", b, c), a)
    assert user.run("Write a parser").clean
    a.spend()
    b.spend("failed", announced=False, admitted=False)
    backend.script(shell("true"), shell("true"), say())
    assert user.resume("Go on").clean
    assert not backend.leaks


def test_a_socket_answers_pings_after_its_account_is_left(backend, logins, combo, client):
    a, b, c = logins("abc")
    user = client(combo("client", b, c), a)
    assert user.run("Write a parser").clean
    a.spend()
    b.spend(admitted=False)
    assert user.resume("Go on").clean
    assert user.ping()
