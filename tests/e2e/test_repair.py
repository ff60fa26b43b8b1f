"""A provider that rejects encrypted items costs the user no turn and shows no error."""

import pytest

from tests.kit import Reply, patch, plan, say, shell, wait_until
from tests.kit.rules import error, seal

STYLES = pytest.mark.parametrize("model", [None, "gpt-5.5"], ids=["javascript", "direct"])


def readable(items):
    return [item for item in items if "encrypted_content" not in item]


@STYLES
def test_a_compacted_thread_goes_on_where_all_its_items_are_rejected(
    backend, relay, codex, transport, model
):
    a, b = backend.login("a"), backend.login("b", rejects="others")
    user = codex(relay, a, model=model)
    steps = {"Write it": "completed", "Fix the empty case": "pending"}
    backend.script(
        patch("parser.py"),
        plan(steps),
        shell("sh -c 'exit 3'"),
        say("It fails.", tokens=260_000),
    )
    assert user.run("Write a parser").clean
    assert user.resume("Think about it").clean
    assert "parser.py" not in backend.served[-1].text, "the compaction has erased the work"
    relay.restart()

    assert user.sign_in(b).resume("Go on").clean
    first = backend.served[-1]
    (block,) = first.blocks
    assert (first.account, first.encrypted) == (b, [])
    for fact in (
        "<request>Write a parser</request>",
        "<files_changed>\n- parser.py\n</files_changed>",
        "<command exit_code=\"3\">sh -c 'exit 3'</command>",
        "<open_steps>\n- Fix the empty case\n</open_steps>",
        "2 encrypted items (1 compaction, 1 reasoning)",
    ):
        assert fact in block
    assert len(relay.log_lines("1 compaction, 1 reasoning.* removed")) == 1

    relay.restart()
    assert user.resume("And on").clean
    assert backend.served[-1].blocks == [block]
    assert backend.served[-1].encrypted[0]["id"] == first.output[0]["id"]
    assert len(backend.find(outcome="encrypted")) == 1
    assert not backend.leaks


def test_a_thread_moves_from_a_login_to_an_api_key(backend, relay, codex, transport):
    key = backend.api_key("key", rejection="no_code")
    user = codex(relay, backend.login("a"))
    backend.script(shell("true"), say())
    assert user.run("Write a parser").clean

    backend.script(shell("true"), say())
    assert user.sign_in(key).resume("Go on").clean
    (refused,) = backend.find(outcome="encrypted")
    retry, after_tool = backend.find(account=key, kind="turn", outcome="completed")
    assert len(refused.encrypted) == 2
    assert [i for i in retry.input if "<context_handoff>" not in str(i)] == readable(refused.input)
    assert after_tool.blocks == retry.blocks != []

    assert user.resume("And on").clean
    made_by_key = [request.output[0]["encrypted_content"] for request in (retry, after_tool)]
    assert [item["encrypted_content"] for item in backend.served[-1].encrypted] == made_by_key
    assert backend.find(outcome="encrypted") == [refused]


@STYLES
def test_a_thread_that_broke_before_the_relay_saw_it(backend, relay, codex, transport, model):
    user = codex(backend, backend.login("a"), model=model)
    backend.script(patch("parser.py"), say())
    assert user.run("Write a parser").clean
    b = backend.login("b", rejects="others", rejection="named")
    assert "could not be verified" in user.sign_in(b).resume("Go on").errors[0]

    user.via = relay
    assert user.resume("Try again").clean
    (block,) = backend.served[-1].blocks
    assert "- parser.py" in block
    assert "<transfer_reason>Removed from the history" in block, "it saw no move, and claims none"


def test_items_that_are_accepted_stay(backend, relay, any_client, transport):
    user = any_client(relay, backend.login("a"))
    backend.script(say(tokens=260_000), say(used=96))
    assert user.run("Write a parser").clean
    assert user.resume("Think about it").clean

    assert user.sign_in(backend.login("b")).resume("Go on").clean
    compaction, reasoning = backend.served[-1].encrypted
    assert backend.find(kind="compaction")[0].output[0].items() <= compaction.items()
    assert reasoning["encrypted_content"].startswith("gAAAAA.a.")
    assert "Removed" not in backend.served[-1].blocks[0]


def test_an_account_that_rejects_its_own_items_too(backend, relay, any_client, transport):
    a, b = backend.login("a"), backend.login("b")
    user = any_client(relay, a)
    assert user.run("Write a parser").clean
    assert user.sign_in(b).resume("Go on").clean
    b.rejects = "all"

    assert user.resume("And on").clean
    sent = [len(request.encrypted) for request in backend.turns[2:]]
    assert sent == [2, 1, 0], "its own go only when removing the others' has not helped"
    assert len(backend.served[-1].blocks) == 1


def test_a_rejection_that_no_removal_mends_reaches_the_user(backend, relay, client, transport):
    user = client(relay, backend.login("a"))
    assert user.run("Write a parser").clean
    backend.on_turn = error("The encrypted content could not be verified.")
    assert "could not be verified" in user.resume("Go on").errors[0]
    assert len(backend.turns) == 3


def spawn(account, **how):
    arguments = f'{{"task_name":"scan","message":"{seal(account, "task")}","fork_turns":"all"}}'
    call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "arguments": arguments}
    return Reply(items=(call | {"namespace": "collaboration", "name": "spawn_agent"},), **how)


def of_subagent(requests):
    return [request for request in requests if "x-codex-parent-thread-id" in request.headers]


def test_a_subagent_keeps_the_task_that_the_new_account_wrote(backend, relay, codex, transport):
    a, b = backend.login("a"), backend.login("b", rejects="others")
    user = codex(relay, a)
    backend.script(patch("parser.py"), say(tokens=260_000))
    assert user.run("Write a parser").clean
    assert user.resume("Think about it").clean

    def until_the_subagent_is_served(request):
        return say() if of_subagent(backend.served) + of_subagent([request]) else shell("true")

    backend.script(spawn(b))
    backend.on_turn = until_the_subagent_is_served
    assert user.sign_in(b).resume("Delegate").clean
    (served,) = of_subagent(backend.served)
    assert of_subagent(backend.find(outcome="encrypted"))[0].items("compaction")
    assert {item["encrypted_content"].split(".")[1] for item in served.encrypted} <= {"b"}
    assert seal(b, "task") in served.text
    assert "- parser.py" in served.blocks[0], "the work that the parent's compaction stood for"


def test_a_task_that_the_account_cannot_read_goes_alone(backend, relay, client, transport):
    a, b = backend.login("a"), backend.login("b", rejects="others")
    header = {"type": "input_text", "text": "Message Type: NEW_TASK\nTask name: /root/scan\n"}
    task = {"type": "encrypted_content", "encrypted_content": seal(a, "task")}
    agent = client(relay, a, source="subagent")
    agent.history.append({"type": "agent_message", "role": "user", "content": [header, task]})
    assert agent.run("Begin").clean

    assert agent.sign_in(b).resume("Go on").clean
    assert backend.served[-1].items("agent_message")[0]["content"] == [header]
    assert "/root/scan" in backend.served[-1].blocks[0]
    assert agent.compact().clean
    assert agent.resume("And on").clean
    assert backend.served[-1].items("compaction")
    assert len(backend.find(outcome="encrypted")) == 1


def test_a_title_thread_is_never_summarised_or_handed_over(backend, relay, client, transport):
    a, b = backend.login("a", used=88), backend.login("b")
    title, user = client(relay, a, source="thread_title"), client(relay, a)
    assert title.run("Name this thread").clean
    assert user.run("Write a parser").clean
    wait_until(relay.handoffs)

    title.thread_id = user.thread_id
    assert title.sign_in(b).resume("Name it again").clean
    assert not backend.served[-1].blocks
    assert [call for call in backend.summaries if "Name this" in call.text] == []
    assert user.sign_in(b).resume("Go on").clean
    assert "The work so far." in backend.served[-1].blocks[0]
