"""Two relays with homes of their own and one store."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.kit import Gate, Relay, stores, summary, wait_until


@pytest.fixture
def pair(make_relay):
    """They start together, so both find the store new."""

    def start(location):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(Relay.start, [make_relay(relay_db=location) for _ in range(2)]))

    return start


def move(user, relay, account):
    user.via = relay
    assert user.sign_in(account).resume("Go on").clean


def test_a_real_session_is_summarised_through_one_and_handed_over_through_the_other(
    backend, pair, codex, location
):
    first, second = pair(location)
    user = codex(first, backend.login("a", used=88))
    assert user.run("Write a parser").clean
    wait_until(lambda: stores.pending(location))
    first.kill()
    move(user, second, backend.login("b", rejects="others"))
    (block,) = backend.served[-1].blocks
    assert "The work so far." in block
    assert "88%" in block
    wait_until(lambda: not stores.pending(location))


def test_a_session_that_goes_back_and_forth_is_handed_over_once(backend, pair, client, location):
    first, second = pair(location)
    a, b = backend.login("a", used=88), backend.login("b")
    user = client(first, a)
    assert user.run("Write a parser").clean
    wait_until(lambda: stores.pending(location))
    move(user, second, a)
    move(user, second, b)
    (delivery,) = wait_until(lambda: stores.delivered(location))
    for relay in (first, second, first):
        move(user, relay, b)
        assert backend.served[-1].blocks == [delivery.block]
    assert len(backend.summaries) == 1

    backend.on_summary = gate = Gate()
    late = client(first, a)
    assert late.run("Write a lexer").clean
    gate.wait()
    wait_until(lambda: len(stores.sql(location, "SELECT 1 FROM relay_sessions")) == 2)
    move(late, second, b)
    wait_until(lambda: stores.delivered(location, late.thread_id))
    gate.release()
    first.wait_for_log("arrived after its switch")
    first.stop()
    second.stop()
    assert (len(stores.pending(location)), len(stores.delivered(location))) == (0, 2)


@pytest.mark.parametrize("outage", ["down", "hanging"])
def test_turns_go_on_while_the_database_is_away(backend, pair, client, postgres, outage):
    first, second = pair(url := postgres.new_database())
    a, b = backend.login("a", used=88), backend.login("b")
    backend.on_summary = [summary("Stored before."), summary("Written meanwhile.")]
    before, during = client(first, a), client(first, a)
    assert before.run("Write a parser").clean
    wait_until(lambda: stores.pending(url))

    with getattr(postgres, outage)():
        assert during.run("Write a lexer").clean
        first.wait_for_log("Summary stored", 2)
        move(before, second, b)
        assert not backend.served[-1].blocks, "the second relay cannot know of the handoff yet"
    for relay in (first, second):
        relay.wait_for_log("The store works again")

    assert before.resume("On the same socket").clean
    assert "Stored before." in backend.served[-1].blocks[0]
    move(during, second, b)
    assert "Written meanwhile." in backend.served[-1].blocks[0]
    wait_until(lambda: len(stores.delivered(url)) == 2)
    for relay in (first, second):
        assert relay.log_lines("Turns go on")
        assert postgres.password not in relay.log


def test_a_relay_starts_and_stops_while_the_database_hangs(backend, make_relay, client, postgres):
    relay = make_relay(relay_db=postgres.new_database())
    with postgres.hanging(), relay:
        user = client(relay, backend.login("a", used=88))
        assert user.run("Write a parser").clean
        relay.wait_for_log("Summary stored")
        move(user, relay, backend.login("b"))
        assert "The work so far." in backend.served[-1].blocks[0]
    assert relay.process.returncode == 0
