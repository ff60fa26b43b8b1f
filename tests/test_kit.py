"""The fake backend is strict, and the real Codex and the light client agree about it."""

import json
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from websockets.exceptions import ConnectionClosed

from tests.kit import (
    LIMIT_FORMS,
    UNRELATED_HOST,
    WEEK,
    BackendProcess,
    Endless,
    Garbage,
    Gate,
    Status,
    Window,
    message,
    open_socket,
    patch,
    plan,
    say,
    shell,
    trusting,
    wait_until,
)
from tests.kit.backend import CLIENT_ID
from tests.kit.rules import LITE, zstd

RESPONSES = "https://chatgpt.com/backend-api/codex/responses"
USAGE = "https://chatgpt.com/backend-api/wham/usage"
API = "https://api.openai.com/v1/responses"
RELAY = {"user-agent": "context-relay/0"}
HELLO = {"role": "user", "content": "Hello"}
BODY = {"model": "m", "instructions": "Be brief.", "input": [HELLO], "stream": True, "store": False}


@pytest.fixture
def a(backend):
    return backend.login("a")


def events(response):
    return [json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:")]


@pytest.mark.parametrize("model", ["gpt-6.3-astra", "gpt-5.5"])
def test_tools_compaction_and_a_switch_through_bare_mitmdump(
    backend, start_relay, any_client, transport, a, model
):
    b = backend.login("b", origin="https://eu.chatgpt.com")
    backend.script(
        patch("parser.py"),
        plan({"Add tests": "pending"}),
        shell("ls parser.py", tokens=300_000),
        say("Écrit ✓"),
    )
    user = any_client(start_relay(script=None), a, model=model)
    first = user.run("Write a parser")
    assert first.clean, first
    assert first.answer == "Écrit ✓"
    [compaction] = backend.find(kind="compaction")
    assert "Add tests" in compaction.text
    assert ("Script completed" in compaction.text) == (model != "gpt-5.5")
    assert ("previous_response_id" in backend.served[1].body) == (transport == "ws")

    assert user.sign_in(b).resume("Go on").clean
    last = backend.served[-1]
    assert (last.account, last.host, last.transport) == (b, "eu.chatgpt.com", transport)
    assert last.thread_id == first.thread_id
    assert len(last.items("compaction")) == 1
    if transport == "http":
        assert (last.http_version, last.headers["content-encoding"]) == ("2", "zstd")
    assert not backend.find(outcome="invalid")
    assert not backend.leaks


def test_codex_really_runs_the_scripted_tools(backend, codex, a):
    backend.script(patch("notes.txt", "one"), shell("tr a-z A-Z <notes.txt"))
    assert codex(backend, a).run("Go").clean
    assert "ONE" in backend.served[-1].text


def test_an_api_key_serves_until_it_is_empty(backend, any_client, transport):
    key = backend.api_key("k")
    user = any_client(backend, key)
    assert user.run("Hello").clean
    assert (backend.served[0].host, backend.served[0].transport) == ("api.openai.com", transport)
    key.spend()
    assert not user.resume("More").completed
    assert backend.turns[-1].error["error"]["code"] == "insufficient_quota"


def test_a_limit_in_a_tool_loop_fails_the_turn_at_once(backend, any_client, transport, a):
    a.spend(after=1)
    backend.script(shell("true"))
    result = any_client(backend, a).run("Hello")
    assert "usage limit" in result.errors[0]
    assert [turn.outcome for turn in backend.turns] == ["completed", "limit"]


@pytest.mark.parametrize("form", LIMIT_FORMS)
def test_every_form_of_the_limit_refuses_until_restored(backend, client, transport, a, form):
    a.spend(form, output=True)
    user = client(backend, a)
    assert "usage_limit_reached" in user.run("Hello").errors[-1]
    a.restore()
    assert user.resume("Again").clean


def test_a_limit_may_hide_in_a_stream_with_only_its_message(backend, http, a):
    a.spend("failed", code=False, output=True, announced=False)
    response = http(backend, a).post(RESPONSES, json=BODY)
    assert (response.status_code, response.headers["x-codex-primary-used-percent"]) == (200, "10.0")
    assert "Partial output." in response.text
    assert list(events(response)[-1]["response"]["error"]) == ["message"]


def test_credits_are_spent_at_100_percent_and_a_throttle_passes(backend, http, a):
    a.update(credits=True, throttle=1).spend()
    post = http(backend, a).post
    assert post(RESPONSES, json=BODY).json() == {"error": {"message": "Rate limit exceeded"}}
    assert post(RESPONSES, json=BODY).headers["x-codex-primary-used-percent"] == "100.0"
    assert (a.credits_spent, len(backend.served)) == (1, 1)


def test_another_accounts_encrypted_items_break_the_thread(backend, any_client, transport, a):
    user = any_client(backend, a)
    user.run("Hello")
    result = user.sign_in(backend.login("b", rejects="others")).resume("More")
    assert "could not be verified" in result.errors[0]
    assert [turn.outcome for turn in backend.turns] == ["completed", "encrypted"]


def test_a_503_is_retried_silently(backend, any_client, transport, a):
    backend.script(Status(503, headers={"retry-after": "0"}))
    assert any_client(backend, a).run("Hello").clean
    assert [turn.outcome for turn in backend.turns] == ["fault", "completed"]


def test_a_dropped_stream_shows_a_reconnect_only_on_http(backend, any_client, transport, a):
    backend.script(say("Lost", drop="response.output_text.done"), say("Found"))
    result = any_client(backend, a).run("Hello")
    assert (result.messages, len(result.reconnects)) == (["Found"], transport == "http")


def test_an_expired_token_is_refreshed_and_the_refresh_token_works_once(
    backend, any_client, http, a
):
    user = any_client(backend, a)
    grant = {"client_id": CLIENT_ID, "grant_type": "refresh_token"}
    grant["refresh_token"] = a.refresh_token
    a.expire()
    assert user.run("Hello").completed
    again = http(backend).post("https://auth.openai.com/oauth/token", json=grant)
    assert (again.status_code, again.json()["error"]["code"]) == (401, "refresh_token_reused")


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        ({"stream": False}, "Stream must be set to true"),
        ({"store": None}, "Store must be set to false"),
        ({"input": "Hello"}, "Input must be a list"),
        ({"instructions": ""}, "Instructions are required"),
        ({"input": [{"role": "system", "content": "x"}]}, "System messages are not allowed"),
        ({"temperature": 0.1}, "Unsupported parameter: temperature"),
        ({"_relay": True}, "Unsupported parameter: _relay"),
        ({"previous_response_id": "resp_1"}, "Unsupported parameter: previous_response_id"),
        ({"model": "gone"}, "The 'gone' model is not supported"),
        ({"input": [{"type": "compaction_trigger"}, HELLO]}, "must be last"),
        ({"input": [{"type": "function_call_output", "call_id": "c"}]}, "No tool call found"),
        ({"input": [{"type": "function_call", "call_id": "c"}]}, "No tool output found"),
        ({"input": [{"type": "reasoning", "id": "rs_1"}]}, "rs_1 not found"),
        ({"text": {"format": {"strict": True, "schema": {"type": "object"}}}}, "Invalid schema"),
    ],
)
def test_the_chatgpt_host_refuses(backend, http, a, change, detail):
    a.refused_models = ["gone"]
    response = http(backend, a).post(RESPONSES, json=BODY | change)
    assert response.status_code == 400
    assert detail in response.text


def test_headers_must_match_the_body_and_the_host(backend, http, a):
    key, post = backend.api_key("k"), http(backend).post
    plain, packed = json.dumps(BODY).encode(), {"content-encoding": "zstd"}
    for url, headers, content, status in [
        (RESPONSES, a.headers | packed, zstd.compress(plain), 200),
        (RESPONSES, a.headers | packed, zstd.compress(plain)[:-4], 400),
        (RESPONSES, a.headers | packed, plain, 400),
        (RESPONSES, a.headers | {LITE: "true"}, plain, 400),
        (RESPONSES, a.headers | {"chatgpt-account-id": "other"}, plain, 401),
        (RESPONSES, key.headers, plain, 401),
        (RESPONSES, {}, plain, 401),
        (API, key.headers, plain, 200),
        (API, key.headers | packed, zstd.compress(plain), 400),
        (API, a.headers | key.headers, plain, 401),
        (API, {"authorization": f"Bearer {a.token}"}, plain, 401),
    ]:
        assert post(url, headers=headers, content=content).status_code == status, (url, headers)


def test_a_summary_is_only_in_the_finished_item(backend, http, a):
    response = http(backend, a).post(RESPONSES, json=BODY, headers=RELAY)
    assert "content-type" not in response.headers
    [done] = [event for event in events(response) if "taskProgress" in str(event)]
    assert done["type"] == "response.output_item.done"
    assert (len(backend.summaries), backend.turns) == (1, [])


def test_the_local_model_summarises_with_no_account(backend, http):
    chat, url = {"model": "small", "messages": [HELLO]}, f"{backend.summary_url}/chat/completions"
    answer = http(backend, proxy=None).post(url, json=chat, headers=RELAY).json()
    assert "keyDecisions" in json.loads(answer["choices"][0]["message"]["content"])


def test_usage_and_its_faults(backend, http):
    a = backend.login("a", windows=(Window(88, WEEK), None), reports_quota=False)
    web = http(backend, a)
    assert "x-codex-primary-used-percent" not in web.post(RESPONSES, json=BODY).headers
    backend.on_usage = [Status(500), Garbage(b"?"), Gate(), Endless()]
    assert web.get(USAGE).status_code == 500
    assert web.get(USAGE).text == "?"
    with pytest.raises(httpx.ReadTimeout):
        web.get(USAGE, timeout=httpx.Timeout(30, read=1))
    with web.stream("GET", USAGE) as endless:
        assert any(endless.num_bytes_downloaded > 100_000 for _ in endless.iter_raw())
    wait_until(lambda: len(backend.find(kind="usage", outcome="aborted")) == 2)
    limit = web.get(USAGE).json()["rate_limit"]
    assert limit["primary_window"]["limit_window_seconds"] == 604800
    assert limit["secondary_window"] is None


def test_a_gate_holds_the_rest_of_a_stream(backend, client, transport, a):
    gate, seen = Gate(before="response.completed"), []
    backend.script(say("abc", deltas=3, gate=gate))
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(client(backend, a, on_event=seen.append).run, "Hello")
        wait_until(lambda: [e["delta"] for e in seen if "delta" in e] == ["a", "b", "c"])
        assert backend.turns[0].outcome == "pending"
        gate.release()
        assert turn.result().clean


def test_a_block_lasts_as_long_as_the_sockets_chain(backend, client, a):
    block = "<context_handoff>\nx\n</context_handoff>"
    user = client(backend, a)
    user.history.append(message("developer", block))
    user.run("One")
    user.resume("Two")
    assert b"context_handoff" not in backend.served[1].raw
    assert backend.served[1].blocks == [block]


def test_a_socket_refuses_another_sockets_response_and_huge_frames(backend, a):
    how = {"via": backend, "additional_headers": a.headers}
    url, frame = RESPONSES.replace("https", "wss"), BODY | {"type": "response.create"}
    with open_socket(url, **how) as one, open_socket(url, **how) as two:
        assert "permessage-deflate" in one.response.headers["sec-websocket-extensions"]
        one.send(json.dumps(frame | {"generate": False}))
        two.send(
            json.dumps(frame | {"previous_response_id": json.loads(one.recv())["response"]["id"]})
        )
        assert json.loads(two.recv())["error"]["code"] == "previous_response_not_found"
        two.send("x" * (16 * 2**20 + 1))
        with pytest.raises(ConnectionClosed, match="1009"):
            two.recv()


def test_another_accounts_cookie_and_turn_state_are_noticed(backend, http, a):
    web = http(backend)
    state = web.post(RESPONSES, json=BODY, headers=a.headers).headers["x-codex-turn-state"]
    web.post(
        RESPONSES, json=BODY, headers=backend.login("b").headers | {"x-codex-turn-state": state}
    )
    [leak] = backend.leaks
    assert leak.foreign == ["cookie.a.1", state]


def test_the_openai_sdk_reads_both_protocols(backend):
    with openai.OpenAI(
        api_key=backend.api_key("k").token,
        base_url="https://api.openai.com/v1",
        http_client=openai.DefaultHttpxClient(
            proxy=backend.proxy_url, verify=trusting(backend.ca), trust_env=False
        ),
    ) as sdk:
        assert sdk.responses.create(model="m", input="Hello").output_text == "Done."
        with sdk.responses.stream(model="m", input=[HELLO]) as stream:
            assert stream.get_final_response().output_text == "Done."
        chat = sdk.chat.completions.create
        assert chat(model="m", messages=[HELLO]).choices[0].message.content == "Done."
        chunks = chat(model="m", messages=[HELLO], stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Done."


def test_mitmproxy_restarts_on_its_port_and_reaches_any_host(backend, start_relay, http):
    bare = start_relay(script=None, upstream_auth="name:word").restart()
    assert http(bare).get(f"https://{UNRELATED_HOST}/").json() == {"host": UNRELATED_HOST}
    assert backend.connects[-1].target == f"{UNRELATED_HOST}:443"
    assert backend.connects[-1].authorization == "Basic bmFtZTp3b3Jk"


def test_mitmweb_lists_the_flows(backend, start_relay, client, http, a):
    web = start_relay(script=None, web=True)
    assert client(web, a, transport="h1", compress=False).run("Hello").clean
    flows = http(web, proxy=None).get(web.web_url.replace("/?", "/flows?")).json()
    assert [flow["request"]["http_version"] for flow in flows] == ["HTTP/1.1"]


@pytest.mark.parametrize("how", ["ws", "http", "h1"])
def test_the_backend_runs_in_its_own_process(client, how):
    with BackendProcess() as backend:
        backend.call(setattr, "on_turn", say("x" * 200, deltas=200))
        with client(backend, backend.login("a"), transport=how) as user:
            result = user.run("Hello")
    assert sum("delta" in event for event in result.events) == 200
    checksum = result.events[-1]["response"]["metadata"]["request_crc32"]
    assert checksum == str(zlib.crc32(user.sent[-1]))
