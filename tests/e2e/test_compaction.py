"""A compaction erases the tool work from the history, at whatever moment it comes."""

import pytest

from tests.kit import Garbage, Status, patch, say, shell, summary, wait_until

FULL = 260_000
"""The reported tokens at which Codex compacts before its next request."""


@pytest.fixture
def accounts(backend):
    return [backend.login(name, rejects="others") for name in "abc"]


def files_in(request):
    (block,) = request.blocks
    return block.partition("<files_changed>")[2].partition("</files_changed>")[0].split()[1::2]


def test_in_the_middle_of_a_turn(backend, relay, any_client, transport, accounts):
    a, b, _ = accounts
    user = any_client(relay, a)
    backend.script(patch("one.py", tokens=FULL), patch("two.py", tokens=FULL), patch("three.py"))
    assert user.run("Write a parser").clean
    assert len(backend.find(kind="compaction")) == 2

    assert user.sign_in(b).resume("Go on").clean
    assert files_in(backend.served[-1]) == ["one.py", "two.py", "three.py"]
    assert backend.served[-1].blocks[0].count("<request>") == 2


def test_as_the_first_request_on_the_new_account(backend, relay, any_client, transport, accounts):
    a, b, c = accounts
    user = any_client(relay, a)
    backend.script(patch("one.py"), say(tokens=FULL, used=88))
    assert user.run("Write a parser").clean
    relay.wait_for_log("Summary stored")

    assert user.sign_in(b).resume("Go on").clean
    (compaction,) = backend.find(kind="compaction", outcome="completed")
    assert (compaction.account, files_in(compaction)) == (b, ["one.py"])
    assert "The work so far." in compaction.blocks[0]
    assert not backend.served[-1].blocks, "the compaction has absorbed it"
    assert backend.served[-1].items("compaction")
    wait_until(lambda: not relay.handoffs())

    assert user.sign_in(c).resume("And on").clean
    assert files_in(backend.served[-1]) == ["one.py"]
    assert "The work so far." in backend.served[-1].blocks[0]


def test_in_the_middle_of_the_turn_that_switched(backend, relay, any_client, transport, accounts):
    a, b, _ = accounts
    user = any_client(relay, a)
    backend.script(patch("one.py"), say(), patch("two.py"), shell("true", tokens=FULL), say())
    assert user.run("Write a parser").clean

    assert user.sign_in(b).resume("Go on").clean
    (compaction,) = backend.find(kind="compaction")
    assert compaction.blocks == backend.served[-2].blocks != []
    assert not backend.served[-1].blocks

    assert user.sign_in(a).resume("And back").clean
    assert files_in(backend.served[-1]) == ["one.py", "two.py"]


def test_with_a_restart_at_every_step(backend, relay, client, transport, accounts):
    a, b, c = accounts
    backend.on_summary = summary("What a did.")
    user = client(relay, a)

    def after_a_restart(account):
        user.close()
        relay.restart()
        return user.sign_in(account)

    backend.script(patch("one.py"), say(used=88), patch("two.py"), say())
    assert user.run("Write a parser").clean
    relay.wait_for_log("Summary stored")
    assert after_a_restart(a).compact().clean
    assert after_a_restart(b).resume("Go on").clean
    assert after_a_restart(b).compact().clean
    assert backend.find(kind="compaction")[-1].blocks == backend.served[-1].blocks != []

    assert after_a_restart(c).resume("Go on").clean
    assert files_in(backend.served[-1]) == ["one.py", "two.py"]
    (block,) = backend.served[-1].blocks
    assert "What a did." in block
    assert block.count("<request>Go on</request>") == 2


def test_one_that_fails_absorbs_nothing(backend, relay, client, transport, accounts):
    a, b, _ = accounts
    user = client(relay, a)
    assert user.run("Write a parser").clean
    assert user.sign_in(b).resume("Go on").clean
    (block,) = backend.served[-1].blocks

    backend.on_compaction = Status(400)
    assert not user.compact().completed
    assert user.resume("And on").clean
    assert backend.served[-1].blocks == [block]


def test_one_that_is_cut_short_absorbs_nothing(backend, relay, client):
    a, b = backend.login("a", used=96), backend.login("b")
    user = client(relay, a, transport="http")
    assert user.run("Write a parser").clean
    assert user.sign_in(b).resume("Go on").clean
    (block,) = backend.served[-1].blocks
    backend.on_compaction = [Garbage(b'data: {"type":"response.incomplete","response":{}}\n\n')]
    user.compact()
    assert backend.find(kind="compaction")[-1].blocks == [block]
    assert len(backend.find(kind="compaction")) == 2, "the client has tried again"
