"""When a switch gets a block, what the block says, and what the summariser is shown."""

from xml.etree import ElementTree

import pytest

from tests.kit import Gate, Status, patch, plan, say, shell, summary, wait_until

FAILING = {"pytest -q": (1, "FAILED test_parser.py::test_empty")}


def work(backend, **last):
    steps = {"Write it": "completed", "Fix the empty case": "in_progress"}
    backend.script(patch("parser.py"), plan(steps), shell("pytest -q"), say("One fails.", **last))


def block_of(request):
    (block,) = request.blocks
    return ElementTree.fromstring(block)


def assert_knows_the_work(block):
    assert block.findtext("user_requests/request") == "Write a parser"
    assert block.findtext("files_changed").split() == ["-", "parser.py"]
    assert block.findtext("open_steps").strip() == "- Fix the empty case (in progress)"
    assert block.findtext("failing_command/command") == "pytest -q"


def test_a_jump_past_the_cut_off_gets_the_ledger_alone(backend, relay, client, transport):
    a, b = backend.login("a", used=80), backend.login("b")
    user = client(relay, a, commands=FAILING)
    work(backend, used=96)
    assert user.run("Write a parser").clean

    assert user.sign_in(b).resume("Go on").clean
    block = block_of(backend.served[-1])
    assert_knows_the_work(block)
    assert block.findtext("last_answer") == "One fails."
    assert block.findtext("transfer_reason") == (
        "The session moved when the previous account had used 96% of its 5h quota."
    )
    assert block.find("session_summary") is None
    assert not backend.summaries


@pytest.mark.parametrize("restart", [False, True])
def test_a_limit_error_gets_the_ledger_alone(backend, relay, client, transport, restart):
    a, b = backend.login("a", used=40), backend.login("b")
    user = client(relay, a, commands=FAILING)
    work(backend)
    assert user.run("Write a parser").clean
    a.spend(announced=False)
    assert not user.resume("Fix it").completed
    if restart:
        relay.restart()

    assert user.sign_in(b).resume("Go on").clean
    block = block_of(backend.served[-1])
    assert_knows_the_work(block)
    assert [r.text for r in block.iter("request")] == ["Write a parser", "Fix it", "Go on"]
    assert block.findtext("transfer_reason") == (
        "The session moved because the previous account hit its usage limit."
    )


def test_a_thread_first_seen_at_its_refusal_gets_the_ledger(backend, relay, client):
    a, b = backend.login("a"), backend.login("b")
    user = client(backend, a, commands=FAILING)
    work(backend)
    assert user.run("Write a parser").clean
    user.via = relay
    a.spend()
    assert not user.sign_in(a).resume("Fix it").completed

    assert user.sign_in(b).resume("Go on").clean
    assert_knows_the_work(block_of(backend.served[-1]))


def test_a_switch_without_cause_goes_on_byte_for_byte(backend, relay, client, transport):
    user = client(relay, backend.login("a", used=84))
    assert user.run("Write a parser").clean
    assert user.sign_in(backend.login("b")).resume("Go on").clean
    assert backend.served[-1].raw == user.sent[-1]
    assert backend.served[-1].encrypted


def test_a_summary_that_the_session_has_outrun_is_replaced(backend, start_relay, client, transport):
    relay, gate = start_relay(relay_max_messages=5), Gate()
    backend.on_summary = [summary("Early days."), summary("Nearly there.", gate=gate)]
    user = client(relay, backend.login("a", used=88))
    assert user.run("Write a parser").clean
    relay.wait_for_log("Summary stored")

    backend.script(shell("ls"), say(), say())
    assert user.resume("Three steps").clean
    assert user.resume("Five steps").clean
    assert user.resume("Seven steps").clean
    gate.wait()
    first, second = backend.summaries
    assert "Seven steps" in second.text, "five steps do not outrun it"
    assert "Early days." in second.text
    assert "Early days." not in first.text
    assert [row["summary"] for row in relay.handoffs()] == ["Early days."]
    gate.release()
    relay.wait_for_log("Summary stored", 2)

    assert user.sign_in(backend.login("b")).resume("Go on").clean
    assert block_of(backend.served[-1]).findtext("session_summary") == "Nearly there."


def test_the_summary_call_gets_tool_work_ledger_and_compaction(backend, relay, client, transport):
    user = client(relay, backend.login("a"), commands=FAILING | {"make": (0, "built in 3 s")})
    work(backend)
    assert user.run("Write a parser").clean
    assert user.compact().clean
    backend.script(shell("make"), say("It builds.", used=88))
    assert user.resume("Build it").clean
    relay.wait_for_handoff()

    (call,) = backend.summaries
    assert call.encrypted == backend.find(kind="compaction")[0].output
    assert_knows_the_work(block_of(call))
    history = call.text.partition("<history>")[2]
    assert all(text in history for text in ("make", "built in 3 s", "It builds."))


def test_a_failed_summary_leaves_the_ledger(backend, start_relay, client, transport):
    relay = start_relay(relay_model="withdrawn")
    a = backend.login("a", refused_models=("withdrawn",))
    user = client(relay, a, commands=FAILING)
    work(backend, used=88)
    assert user.run("Write a parser").clean
    assert "'withdrawn' model is not supported" in relay.wait_for_log("Summary failed")

    assert user.sign_in(backend.login("b")).resume("Go on").clean
    block = block_of(backend.served[-1])
    assert_knows_the_work(block)
    assert block.find("session_summary") is None


@pytest.mark.parametrize("third", ["c", "a"])
def test_a_second_switch_leaves_one_block_that_knows_the_first(
    backend, relay, client, transport, third
):
    a, b, _ = (backend.login(name, rejects="others") for name in "abc")
    backend.on_summary = [summary("What a did."), summary("What b did.")]
    user = client(relay, a, commands=FAILING)
    work(backend, used=88)
    assert user.run("Write a parser").clean
    relay.wait_for_log("Summary stored")
    made_by_a = [item for item in user.history if item["type"] == "reasoning"]
    backend.script(patch("lexer.py"), say(used=90))
    assert user.sign_in(b).resume("Add a lexer").clean
    relay.wait_for_log("Summary stored", 2)
    assert "What a did." in backend.summaries[1].text

    a.used = 0
    assert user.sign_in(backend.accounts[third]).resume("Go on").clean
    last = backend.served[-1]
    block = block_of(last)
    assert block.findtext("session_summary") == "What b did."
    assert "What a did." in block.findtext("earlier_summaries/summary")
    assert block.findtext("files_changed").split() == ["-", "parser.py", "-", "lexer.py"]
    assert [r.text for r in block.iter("request")] == ["Write a parser", "Add a lexer", "Go on"]
    assert "90%" in block.findtext("transfer_reason")
    assert last.encrypted == (made_by_a if third == "a" else [])
    wait_until(lambda: not relay.handoffs())
    assert not backend.leaks


def test_a_kept_block_stays_through_a_switch_that_needs_none(backend, relay, client, transport):
    user = client(relay, backend.login("a", used=96))
    assert user.run("Write a parser").clean
    assert user.sign_in(backend.login("b")).resume("Go on").clean
    (block,) = backend.served[-1].blocks
    assert user.sign_in(backend.login("c")).resume("And on").clean
    assert backend.served[-1].blocks == [block]


def test_a_switch_that_fails_leaves_the_handoff_for_the_next(backend, relay, client):
    a, b, c = backend.login("a", used=88), backend.login("b", rejects="others"), backend.login("c")
    user = client(relay, a, transport="http")
    assert user.run("Write a parser").clean
    relay.wait_for_log("Summary stored")
    backend.on_turn = [Status(400)]
    assert not user.sign_in(b).resume("Go on").completed

    assert user.sign_in(a).resume("Back again").clean
    assert not backend.served[-1].blocks
    assert user.sign_in(c).resume("Go on").clean
    assert block_of(backend.served[-1]).findtext("session_summary") == "The work so far."
    assert len(backend.summaries) == 1
