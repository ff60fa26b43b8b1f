"""Forks, subagents and threads that change combo keep what their origin knew."""

import pytest

from tests.kit import message, patch, say
from tests.kit.combos import path
from tests.kit.rules import seal


def compacted(backend, user):
    backend.script(patch("parser.py"), say(tokens=260_000))
    assert user.run("Write a parser").clean
    assert user.resume("Think about it").clean
    assert "parser.py" not in backend.served[-1].text
    return user


def test_a_fork_keeps_the_block(backend, relay, codex, transport):
    a, b = backend.login("a"), backend.login("b", rejects="others")
    user = compacted(backend, codex(relay, a))
    assert user.sign_in(b).resume("Go on").clean
    (block,) = backend.served[-1].blocks
    assert "- parser.py" in block
    assert user.fork("Try another way").clean
    assert backend.served[-1].blocks == [block]
    assert len(backend.find(outcome="encrypted")) == 1


def test_a_fork_from_an_earlier_point_knows_nothing_of_later_work(backend, relay, client, http):
    a, b = backend.login("a"), backend.login("b", rejects="others")
    user = client(relay, a)
    assert user.run("Write a parser").clean
    early = [*user.history, message("user", "Use a table instead")]
    assert user.sign_in(b).resume("Take a wrong turn").clean
    origin = f'{{"forked_from_thread_id": "{user.thread_id}"}}'
    assert (
        http(relay, b)
        .post(
            "https://chatgpt.com/backend-api/codex/responses",
            json={
                "model": "m",
                "instructions": "x",
                "input": early,
                "stream": True,
                "store": False,
            },
            headers={"thread-id": "fork", "x-codex-turn-metadata": origin},
        )
        .is_success
    )
    (block,) = backend.served[-1].blocks
    assert "Use a table instead" in block
    assert "wrong turn" not in block
    assert len(backend.find(outcome="encrypted")) == 1


def test_a_fork_starts_on_its_origins_account(backend, combo, codex, clock, transport):
    a, b = backend.login("a", rejects="others"), backend.login("b")
    a.spend()
    user = compacted(backend, codex(combo("client", b, script=clock.script), a))
    a.restore()
    clock.advance(61)
    assert user.fork("Try another way").clean
    assert set(path(backend)) == {"b"}
    assert backend.served[-1].items("compaction")


def test_a_subagent_that_moves_gets_its_parents_ledger(backend, combo, client, transport):
    a, key = backend.login("a"), backend.api_key("key")
    relay = combo("client", key)
    parent = compacted(backend, client(relay, a))
    child_of = {"x-codex-parent-thread-id": parent.thread_id}
    agent = client(relay, a, source="subagent", headers=child_of)
    task = {"type": "encrypted_content", "encrypted_content": seal(a, "task")}
    agent.history.append({"type": "agent_message", "role": "user", "content": [task]})
    assert agent.run("Begin").clean
    assert not backend.served[-1].blocks
    a.spend()
    assert agent.resume("Go on").clean
    assert "- parser.py" in backend.served[-1].blocks[0]


@pytest.mark.parametrize("rejects", [None, "others"])
def test_a_thread_that_hit_its_limit_is_resumed_with_a_combo(backend, combo, client, rejects):
    a, b = backend.login("a"), backend.login("b", rejects=rejects)
    relay = combo("client", b)
    user = compacted(backend, client(relay, a, proxy_url=relay.plain_url))
    a.spend()
    assert not user.resume("Go on").completed
    user.proxy_url = relay.proxy_url
    assert user.sign_in(a).resume("Go on").clean
    (block,) = backend.served[-1].blocks
    assert "- parser.py" in block
    assert "usage limit" in block
