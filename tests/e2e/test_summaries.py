"""When a summary is asked for, of whom, and what follows when it fails."""

import pytest

from tests.kit import WEEK, Gate, Status, Window, message, say, summary, wait_until


def settle(backend, relay, client):
    """Another account's summary is stored, so one that was due before it has been asked for."""
    count = len(relay.log_lines("Summary stored"))
    marker = backend.login(f"marker{count}", used=94)
    assert client(relay, marker).run("Mark").clean
    wait_until(lambda: any(marker.user in row["from_account"] for row in relay.handoffs()))


def test_only_the_middle_band_is_summarised(backend, relay, client, transport):
    accounts = {used: backend.login(f"at{used}", used=used) for used in (70, 84.9, 95, 99, 85, 94)}
    for account in accounts.values():
        assert client(relay, account).run("Write a parser").clean
    relay.wait_for_log("Summary stored", 2)
    assert {call.account for call in backend.summaries} == {accounts[85], accounts[94]}
    assert len(relay.handoffs()) == 2
    assert not backend.find(kind="usage")


def test_the_call_is_the_relays_own_on_the_sessions_model(backend, relay, codex, transport):
    a = backend.login("a", used=88)
    assert codex(relay, a, model="gpt-5.5").run("Write a parser").clean
    row = relay.wait_for_handoff()
    (call,) = backend.summaries
    assert (call.account, call.outcome, call.body["model"]) == (a, "completed", "gpt-5.5")
    assert call.body.keys() == {"model", "instructions", "input", "stream", "store"}
    assert not [
        name for name in call.headers if "codex" in name or name in ("cookie", "originator")
    ]
    assert a.user in row["from_account"]
    assert row["model"] == "gpt-5.5"


def test_a_session_has_one_job_and_none_while_its_handoff_is_current(backend, relay, client):
    a, gate = backend.login("a", used=88), Gate()
    backend.on_summary = [gate]
    user = client(relay, a)
    assert user.run("One").clean
    gate.wait()
    assert user.resume("Two").clean
    gate.release()
    relay.wait_for_handoff()
    assert user.resume("Three").clean
    settle(backend, relay, client)
    assert len(backend.find(kind="summary", account=a)) == 1


def test_the_pool_is_bounded_and_drops_its_queue_at_the_cutoff(backend, relay, client):
    a, gate = backend.login("a", used=88), Gate()
    backend.on_summary = gate
    for _ in range(7):
        assert client(relay, a).run("Write a parser").clean
    gate.wait(4)
    a.used = 96
    assert client(relay, a).run("One more").clean
    gate.release()
    settle(backend, relay, client)
    assert len(backend.find(kind="summary", account=a)) == 4


def test_a_summary_that_arrives_after_the_switch_is_discarded(backend, relay, client, transport):
    backend.on_summary = gate = Gate()
    user = client(relay, backend.login("a", used=88))
    assert user.run("Write a parser").clean
    gate.wait()
    assert user.sign_in(backend.login("b")).resume("Go on").clean
    gate.release()
    relay.wait_for_log("arrived after its switch")
    assert not relay.handoffs()


@pytest.mark.parametrize(
    ("answer", "cause"), [(Status(500), "status 500"), (say("I would rather not."), "no usable")]
)
def test_a_failure_backs_off_and_then_succeeds(backend, start_relay, client, clock, answer, cause):
    relay, a = start_relay(script=clock.script), backend.login("a", used=88)
    backend.on_summary = [answer]
    user = client(relay, a)
    assert user.run("One").clean
    assert cause in relay.wait_for_log("Summary failed")
    assert not relay.handoffs()
    clock.advance(-3600)  # However slow this machine is, the back-off is still running.
    assert user.resume("Two").clean
    settle(backend, relay, client)
    assert len(backend.find(kind="summary", account=a)) == 1

    clock.advance(3600 + 11)
    assert user.resume("Three").clean
    relay.wait_for_log(f"Summary stored for session {user.thread_id}")


def test_a_refused_summary_model_is_named_in_the_log(backend, start_relay, client):
    relay = start_relay(relay_model="gpt-gone")
    user = client(relay, backend.login("a", used=88, refused_models=("gpt-gone",)))
    assert user.run("Write a parser").clean
    assert "'gpt-gone' model is not supported" in relay.wait_for_log("Summary failed")
    assert user.resume("Go on").clean


def test_quota_is_fetched_once_a_minute_if_responses_lack_it(
    backend, start_relay, client, clock, transport
):
    relay, a = start_relay(script=clock.script), backend.login("a", used=87, reports_quota=False)
    backend.on_usage = [gate := Gate()]
    user = client(relay, a)
    assert user.run("One").clean, "the turn must not wait for the usage call"
    gate.release()
    relay.wait_for_handoff()
    assert user.resume("Two").clean
    settle(backend, relay, client)
    assert [len(backend.find(kind=kind, account=a)) for kind in ("usage", "summary")] == [1, 1]
    clock.advance(61)
    assert user.resume("Three").clean
    wait_until(lambda: len(backend.find(kind="usage", account=a)) == 2)


@pytest.mark.parametrize("providers", ["[]", "[openai]"])
def test_a_provider_that_is_left_out_gets_no_call(backend, start_relay, client, providers):
    relay = start_relay(conf=f"relay_providers: {providers}")
    assert client(relay, backend.login("a", used=88, reports_quota=False)).run("One").clean
    user = client(relay, backend.login("b", used=88))
    assert user.run("Two").clean
    relay.wait_for_log("Quota: b@")
    assert user.resume("Three").clean
    relay.stop()
    assert not backend.summaries
    assert not backend.find(kind="usage")


@pytest.mark.parametrize("in_responses", [True, False])
def test_windows_are_known_by_their_length(backend, start_relay, client, clock, in_responses):
    relay = start_relay(script=clock.script)
    shapes = {
        "a": (Window(88, WEEK, 86400), None),
        "b": (Window(1, resets_in=60), Window(90, WEEK, 86400)),
    }
    for name, windows in shapes.items():
        user = client(relay, backend.login(name, windows=windows, reports_quota=in_responses))
        assert user.run("Write a parser").clean
        assert "of its weekly quota" in relay.wait_for_log(f"Quota: {name}@")
    relay.wait_for_log("Summary stored", 2)
    clock.advance(120)
    assert user.sign_in(backend.login("c")).resume("Go on").clean
    assert "The work so far." in backend.served[-1].blocks[0]


def test_an_unknown_quota_is_neither_empty_nor_full(backend, relay, client):
    a = backend.login("a", used=88, reports_quota=False, usage_null=True)
    user = client(relay, a)
    assert user.run("One").clean
    wait_until(lambda: backend.find(kind="usage", outcome="completed"))
    settle(backend, relay, client)
    assert user.sign_in(backend.login("b")).resume("Two").clean
    assert not backend.served[-1].blocks
    assert not backend.find(kind="summary", account=a)
    assert not relay.log_lines("a@example|could not|fault")


def test_the_options_shape_the_summary(backend, start_relay, client):
    relay = start_relay(
        relay_threshold="0.6", relay_max_messages=5, relay_mode="schema-locked", relay_model="small"
    )
    a = backend.login("a")
    user = client(relay, a)
    backend.script(*(say(f"Answer {n}.") for n in range(5)), say("Answer 5.", used=61))
    for n in range(6):
        assert user.resume(f"Request {n}").clean
    row = relay.wait_for_handoff()
    assert (row["warning_threshold_pct"], row["message_count"], row["model"]) == (0.6, 5, "small")
    (call,) = backend.summaries
    assert "Answer 3." in call.text
    assert "Answer 2." not in call.text
    assert "You are a coding agent." not in call.text


def test_a_summary_server_gets_its_own_key_and_no_token(backend, start_relay, client):
    environment = {"CONTEXT_RELAY_SUMMARY_KEY": "local-key"}
    relay = start_relay(relay_summary_url=backend.summary_url, env=environment)
    a = backend.login("a", used=88)
    # The first answer is that of a server that does not know `response_format`.
    backend.on_summary = [Status(400), summary("Written locally.")]
    assert client(relay, a).run("Write a parser").clean
    assert relay.wait_for_handoff()["summary"] == "Written locally."
    assert ["response_format" in call.body for call in backend.summaries] == [True, False]
    for call in backend.summaries:
        assert (call.host, call.headers["authorization"]) == ("127.0.0.1", "Bearer local-key")
        assert (call.body["max_tokens"], call.body["temperature"]) == (800, 0.1)
        assert a.token not in f"{call.headers} {call.raw}"
        assert "chatgpt-account-id" not in call.headers


def test_off_gives_the_ledger_alone(backend, start_relay, client):
    relay = start_relay(conf="relay_summary_url: off")
    user = client(relay, backend.login("a", used=88))
    assert user.run("Write a parser").clean
    assert user.sign_in(backend.login("b")).resume("Go on").clean
    assert "Write a parser" in backend.served[-1].blocks[0]
    assert not backend.summaries


def test_own_calls_take_the_upstream_proxy_and_never_the_relay(backend, make_relay, client):
    relay = make_relay(upstream_auth="me:word")
    relay.env |= dict.fromkeys(
        ("HTTPS_PROXY", "https_proxy", "ALL_PROXY"), relay.proxy_url.replace("//", "//no:such@")
    )
    assert client(relay.start(), backend.login("a", used=88)).run("Write a parser").clean
    relay.wait_for_handoff()
    assert len(backend.connects) >= 2
    assert len({connect.authorization for connect in backend.connects}) == 1
    assert backend.connects[0].authorization


def test_a_copy_of_the_system_prompt_is_no_summary(backend, relay, client):
    rules = "You are the primary agent in a team of agents. Keep your changes small."
    backend.on_summary = summary(rules)
    user = client(relay, backend.login("a", used=88))
    user.history.append(message("developer", rules))
    assert user.resume("Write a parser").clean
    assert "no usable summary" in relay.wait_for_log("Summary (failed|stored)")
    assert not relay.handoffs()
