"""Nothing that goes wrong beside the relay costs a turn or a handoff."""

import os
import shutil
import signal

import pytest

from tests.kit import ROOT, Endless, Garbage, Gate, Status, say, stores, summary, wait_until
from tests.kit.client import Broken

FLOOD = Endless(b"data: " + b"x" * 2**18)


@pytest.fixture(autouse=True)
def no_fault_inside(tmp_path):
    yield
    for log in tmp_path.glob("*/relay.log"):
        assert "fault in the relay" not in log.read_text()


def test_a_summary_that_fails_in_any_way_leaves_the_ledger(backend, relay, client):
    odd = b'data: {"type":"response.completed","response":{"output":[7,{"content":{}},null]}}\n\n'
    causes = [
        (Gate(), None),
        (Endless(b": still here\n\n", pace=0.1), None),
        (Status(500), "status 500"),
        (Status(302, headers={"location": "/elsewhere"}), "status 302"),
        (Garbage(), "no usable summary"),
        (Garbage(b""), "no usable summary"),
        (Garbage(odd), "no usable summary"),
        (Garbage(b"data: " + b"[" * 100_000), "no usable summary"),
        (FLOOD, "longer than 8 MB"),
        (summary(drop="response.output_item.done"), ""),
    ]
    a, b = backend.login("a", used=88), backend.login("b")
    for number, (answer, cause) in enumerate(causes, 1):
        backend.on_summary = answer
        user = client(relay, a)
        assert user.run(f"Task {number}.").clean
        wait_until(lambda number=number: len(backend.summaries) == number)
        if cause is not None:
            assert cause in relay.wait_for_log(f"Summary failed for session {user.thread_id}")
        assert user.resume("Meanwhile").clean
        assert user.sign_in(b).resume("Go on").clean
        (block,) = backend.served[-1].blocks
        assert f"Task {number}." in block
    assert not relay.log_lines("Summary stored")


def test_a_usage_call_that_fails_in_any_way_is_made_again(backend, start_relay, client, clock):
    relay = start_relay(script=clock.script)
    causes = [
        (Gate(), "no complete answer within 10 seconds"),
        (Status(500), "answered 500"),
        (Garbage(), "not a JSON object"),
        (Garbage(b"[" * 100_000), "not a JSON object"),
        (FLOOD, "longer than 8 MB"),
    ]
    answers = {
        backend.login(f"u{number}", used=88, reports_quota=False): answer
        for number, (answer, _) in enumerate(causes)
    }
    backend.on_usage = lambda request: answers.get(request.account)
    users = [client(relay, account) for account in answers]
    for user in users:
        assert user.run("One").clean
        assert user.resume("Two").clean
    for number, (_, cause) in enumerate(causes):
        assert cause in relay.wait_for_log(f"quota of u{number}@.* could not be fetched")
    answers.clear()
    clock.advance(61)
    for user in users:
        assert user.resume("Three").clean
    relay.wait_for_log("Summary stored", len(users))


@pytest.mark.parametrize("who", ["client", "provider"])
def test_a_switch_that_is_cut_off_in_mid_stream_is_made_again(
    backend, relay, client, transport, who
):
    # Over h2, httpx tells nobody that it has stopped reading.
    user = client(relay, backend.login("a", used=88), transport=transport.replace("http", "h1"))
    assert user.run("Write a parser").clean
    relay.wait_for_handoff()

    def hang_up_once(event):
        if event["type"] == "response.output_text.delta":
            user.on_event = None
            raise Broken("the client hangs up")

    def second_try(request):
        pending.extend(relay.handoffs())
        return say("The whole answer.")

    pending, last = [], "response.output_text.done"
    backend.script(say(gate=Gate(last)) if who == "client" else say(drop=last), second_try)
    user.on_event = hang_up_once if who == "client" else None
    assert user.sign_in(backend.login("b")).resume("Go on").answer == "The whole answer."
    assert len(pending) == 1
    first, second = backend.turns[-2:]
    wait_until(lambda: first.outcome == {"client": "aborted", "provider": "dropped"}[who])
    assert first.blocks == second.blocks
    assert "The work so far." in second.blocks[0]
    wait_until(lambda: not relay.handoffs())
    assert len(stores.delivered(relay.home / "relay.db")) == 1


@pytest.mark.parametrize("web", [False, True], ids=["mitmdump", "mitmweb"])
def test_ctrl_c_does_not_wait_for_a_summary_and_loses_none(backend, start_relay, client, web):
    relay, a = start_relay(web=web), backend.login("a", used=88)
    backend.on_summary = [None, gate := Gate()]
    assert client(relay, a).run("One").clean
    relay.wait_for_log("Summary stored")
    assert client(relay, a).run("Two").clean
    gate.wait()
    relay.stop(signal.SIGINT)
    assert relay.process.returncode == 0
    assert len(relay.handoffs()) == 1


def test_a_reload_of_the_script_disturbs_nothing_in_flight(
    backend, start_relay, client, tmp_path, transport
):
    script = shutil.copy(ROOT / "relay_addon", tmp_path)
    relay = start_relay(script=script, relay_threshold="60%")
    backend.on_summary = gate = Gate()
    user = client(relay, backend.login("a", used=61))
    assert user.run("Write a parser").clean
    gate.wait()
    in_mid_stream = Gate("response.completed")

    def reload(event):
        if event["type"] == "response.output_text.done":
            loads = len(relay.log_lines("is listening"))
            os.utime(script)
            relay.wait_for_log("is listening", loads + 1)
            in_mid_stream.release()

    user.on_event = reload
    backend.script(say(gate=in_mid_stream))
    assert user.resume("Meanwhile").clean
    assert backend.served[0].connection == backend.served[1].connection or transport == "http"
    gate.release()
    assert relay.wait_for_handoff()["warning_threshold_pct"] == 0.6

    backend.script(say(gate=(in_mid_stream := Gate("response.completed"))))
    assert user.sign_in(backend.login("b")).resume("Go on").clean
    relay.wait_for_log("Handoff delivered")
    user.on_event = None
    assert user.resume("And on").clean
    assert [len(request.blocks) for request in backend.served] == [0, 0, 1, 1]
    assert len(backend.summaries) == 1


def test_after_a_sleep_past_the_expiry_a_new_summary_is_written(
    backend, start_relay, client, clock
):
    relay = start_relay(script=clock.script)
    backend.on_summary = [summary("Before the sleep."), summary("After the sleep.")]
    user = client(relay, backend.login("a", used=88))
    assert user.run("Write a parser").clean
    relay.wait_for_handoff()
    clock.advance(8 * 3600)
    assert user.resume("Good morning").clean
    relay.wait_for_log("Summary stored", 2)
    assert user.sign_in(backend.login("b")).resume("Go on").clean
    (block,) = backend.served[-1].blocks
    assert "After the sleep." in block
    assert "Before the sleep." not in block


def test_expired_rows_are_swept_at_most_every_half_hour(backend, start_relay, client, clock):
    relay = start_relay(script=clock.script, relay_ttl="1m")
    assert client(relay, backend.login("a", used=88)).run("One").clean
    relay.wait_for_handoff()
    calm = backend.login("calm")
    for minutes, left in ((20, 1), (11, 0)):
        clock.advance(minutes * 60)
        user = client(relay, calm)
        assert user.run("Two").clean
        # Writes keep their order, so a sweep that was due has been done.
        row = "SELECT 1 FROM relay_sessions WHERE session_id = ?", user.thread_id
        wait_until(lambda row=row: relay.query(*row))
        assert len(relay.handoffs()) == left
