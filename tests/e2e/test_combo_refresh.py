"""An enrolled login is refreshed once, by one process, and its Codex home stays usable."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.kit import Gate, Status, say, wait_until
from tests.kit.combos import auth_file, path, start_combo
from tests.kit.sharing import *  # noqa: F403

COMBOS = ("b-c",)


@pytest.fixture
def trio(logins):
    return logins("abc")


def saved_token(relay, account):
    return json.loads(auth_file(relay, account).read_text())["tokens"]["refresh_token"]


def test_two_relays_and_six_requests_make_one_refresh(backend, trio, make_relay, client, clock):
    a, b, _ = trio
    b.issue_tokens(lifetime=-1)
    first = start_combo(make_relay, [b], script=clock.script)
    second = start_combo(make_relay, [b], home=first.home)
    before = auth_file(first, b).stat()
    gate = backend.on_refresh = Gate()

    with ThreadPoolExecutor(6) as pool:
        users = [client(relay, a) for relay in (first, second) * 3]
        results = pool.map(lambda user: user.run("Hello"), users)
        gate.wait()
        wait_until(lambda: len(backend.connects) > len(users), "every client to connect")
        gate.release()
        assert all(result.clean for result in results)

    assert len(backend.find(kind="refresh")) == 1
    assert path(backend) == ["b"] * 6
    assert not backend.find(outcome="unauthorized")
    file = auth_file(first, b)
    saved = json.loads(file.read_text())
    assert saved["tokens"] == {
        "id_token": b.token,
        "access_token": b.token,
        "refresh_token": b.refresh_token,
        "account_id": b.workspace,
    }
    assert (saved["note"], saved["auth_mode"]) == ("not the relay's", "chatgpt")
    assert file.stat().st_mode & 0o777 == 0o600
    assert file.stat().st_ino != before.st_ino, "it was rewritten in place"

    # The next refresh is under way when the relay is told to stop.
    clock.advance(600)  # A token that is refused right after its refresh would be given up.
    b.expire()
    gate = backend.on_refresh = Gate()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(client(first, a).run, "Hello")
        gate.wait()
        first.process.terminate()
        first.wait_for_log("Waiting for the refresh")
        gate.release()
        first.wait_for_exit()
    assert saved_token(first, b) == b.refresh_token
    assert client(first.start(), a).run("Hello").clean
    assert [request.outcome for request in backend.find(kind="refresh")] == ["completed"] * 2


def test_the_real_codex_can_use_a_home_that_the_relay_refreshed(
    backend, trio, combo, client, codex
):
    a, b, c = trio
    b.issue_tokens(lifetime=-1)
    relay = combo(b, c)
    assert client(relay, a).run("Hello").clean

    direct = codex(backend, a)
    auth_file(relay, b).replace(direct.home / "auth.json")

    assert direct.run("Hello").clean
    assert path(backend) == ["b", "b"]
    assert len(backend.find(kind="refresh")) == 1


def test_an_open_socket_follows_a_refresh(backend, trio, combo, client):
    a, b, c = trio
    b.issue_tokens(lifetime=3600)
    old = b.token
    relay = combo(b, c)
    user = client(relay, a)
    assert user.run("Hello").clean

    b.access_tokens[old] = "token_expired"
    relay.clock.advance(3600)

    assert user.resume("Go on").clean
    assert path(backend) == ["b", "b"]
    assert not backend.find(outcome="unauthorized")


def test_a_token_that_is_still_good_is_refreshed_without_delaying_a_turn(
    backend, trio, combo, client
):
    a, b, c = trio
    b.issue_tokens(lifetime=290)
    relay, old = combo(b, c), b.refresh_token
    gate = backend.on_refresh = Gate()

    assert client(relay, a, timeout=10).run("Hello").clean

    assert path(backend) == ["b"]
    gate.release()
    wait_until(lambda: saved_token(relay, b) != old, "the new token on disk")


def test_a_401_on_an_idle_socket_does_not_reach_the_client(backend, trio, combo, client):
    a, b, c = trio
    backend.script(say(then={"type": "error", "status": 401, "error": {"code": "token_expired"}}))
    user = client(combo(b, c), a)

    assert user.run("Hello").clean
    assert user.resume("Go on").clean

    assert path(backend) == ["b", "b"]
    assert [request.account for request in backend.find(kind="refresh")] == [b]


def test_tokens_that_codex_wrote_are_used_and_half_a_file_does_no_harm(
    backend, trio, combo, client
):
    a, b, c = trio
    relay = combo(b, c)
    user, file = client(relay, a, transport="http"), auth_file(relay, b)
    assert user.run("Hello").clean

    file.write_bytes(file.read_bytes()[:200])
    assert user.resume("Go on").clean
    b.revoke()
    b.issue_tokens()
    b.write_home(file.parent)
    assert user.resume("Go on").clean
    b.expire()
    assert user.resume("Go on").clean

    assert path(backend) == ["b"] * 4
    assert [request.outcome for request in backend.find(kind="refresh")] == ["completed"]
    assert len(backend.find(outcome="unauthorized")) == 1
    assert not relay.log_lines("skipped")


@pytest.mark.parametrize("meanwhile", ["new login", "new setting", "half a file", "logout"])
def test_a_file_that_changes_during_a_refresh(backend, trio, combo, client, meanwhile):
    a, b, c = trio
    b.issue_tokens(lifetime=-1)
    relay = combo(b, c)
    file = auth_file(relay, b)
    whole, written = file.read_text(), []

    def change(_):
        if meanwhile == "new login":
            b.issue_tokens()
            b.write_home(file.parent)
        elif meanwhile == "logout":
            file.unlink()
        else:
            text = whole.replace("not the relay's", "changed")
            file.write_text(text if meanwhile == "new setting" else text[:200])
        written.append(file.exists() and file.read_text())

    backend.on_refresh = change
    user = client(relay, a, transport="http")
    assert user.run("Hello").clean

    if meanwhile != "new setting":
        assert [file.exists() and file.read_text()] == written
    if meanwhile == "half a file":
        file.write_text(whole.replace("not the relay's", "changed"))
    assert user.resume("Go on").clean
    assert path(backend) == ["c" if meanwhile == "logout" else "b"] * 2
    assert len(backend.find(kind="refresh")) == 1
    if meanwhile in ("new setting", "half a file"):
        assert saved_token(relay, b) == b.refresh_token
        assert json.loads(file.read_text())["note"] == "changed"


@pytest.mark.parametrize(
    ("other", "complaint"),
    [("login", "now holds another account"), ("api_key", "no ChatGPT login")],
)
def test_a_home_that_now_holds_another_account_is_refused(
    backend, trio, combo, client, other, complaint
):
    a, b, c = trio
    relay = combo(b, c)
    user = client(relay, a)
    assert user.run("Hello").clean

    stranger = getattr(backend, other)("stranger")
    stranger.write_home(auth_file(relay, b).parent)

    assert user.resume("Go on").clean
    assert path(backend) == ["b", "c"]
    assert not backend.find(account=stranger)
    assert relay.log_lines(f"Account b is skipped.*{complaint}")


def test_the_clients_own_login_is_never_refreshed(backend, trio, combo, client, transport):
    _, b, c = trio
    b.issue_tokens(lifetime=-1)
    relay = combo(b, c)
    before = auth_file(relay, b).read_bytes()

    assert client(relay, b).run("Hello").completed

    assert path(backend) == ["b"]
    assert [request.from_relay for request in backend.find(kind="refresh")] == [False]
    assert auth_file(relay, b).read_bytes() == before


def test_a_refresh_that_fails_is_tried_again_after_a_pause(backend, trio, combo, client):
    a, b, c = trio
    b.issue_tokens(lifetime=-1)
    relay = combo(b, c)
    backend.on_refresh = [Status(500)]

    for pause in (0, 0, 61):
        relay.clock.advance(pause)
        assert client(relay, a).run("Hello").clean

    assert path(backend) == ["c", "c", "b"]
    assert relay.log_lines("b was not refreshed: the refresh endpoint answered 500")
