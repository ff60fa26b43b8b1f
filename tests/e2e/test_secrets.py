"""A database's password stays out of what the relay and the commands say.

The search for tokens, keys and the combo secret is part of the soak.
"""

import httpx
import pytest


def test_a_wrong_password_is_not_repeated(backend, start_relay, client, postgres):
    url = postgres.new_database().replace(postgres.password, "wrong-0pen%40sesame")
    relay = start_relay(web=True, conf=f"relay_db: {url}", termlog_verbosity="debug")
    assert client(relay, backend.login("a")).run("Write a parser").clean
    assert "password authentication failed" in relay.wait_for_log("cannot be used")
    events = httpx.get(relay.web_url.replace("/?", "/events?"), trust_env=False).text
    commands = [relay.cli(name) for name in ("status", "doctor")]
    for said in (relay.log, events, *(done.stdout + done.stderr for done in commands)):
        assert "cannot be used" in said
        assert "sesame" not in said


@pytest.mark.parametrize("password", ["0pen%sesame", "0pen%00sesame"])
def test_a_password_that_breaks_the_url_stops_the_start(make_relay, postgres, password):
    relay = make_relay(relay_db=postgres.url().replace(postgres.password, password)).spawn()
    assert "Percent-encode" in relay.wait_for_log("relay_db|The store")
    assert relay.wait_for_exit() != 0
    assert "sesame" not in relay.log
    assert "0pen" not in relay.log
