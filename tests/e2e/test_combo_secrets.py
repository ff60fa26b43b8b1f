"""Who may use a combo, and where an enrolled credential may go."""

import base64
import socket

import httpx
from mitmproxy import io

from tests.kit import UNRELATED_HOST
from tests.kit.combos import path, start_combo
from tests.kit.sharing import *  # noqa: F403

COMBOS = ("b",)
MODEL_PATH = "/backend-api/codex/responses"
BODY = {"model": "m", "instructions": "Be brief.", "input": [], "stream": True, "store": False}


def basic(text):
    return f"Basic {base64.b64encode(text.encode()).decode()}"


def test_only_the_right_secret_opens_a_combo(backend, logins, combo):
    relay = combo(*logins("b"))
    secret = relay.secret

    def status(authorization):
        with socket.create_connection(("127.0.0.1", relay.port), 30) as connection:
            head = f"CONNECT chatgpt.com:443 HTTP/1.1\r\nProxy-Authorization: {authorization}"
            connection.sendall(f"{head}\r\n\r\n".encode())
            return int(connection.makefile("rb").readline().split()[1])

    wrong = ["b", "b:", f"b:{secret[:-1]}", f"b:{secret}0", "b:é", f"absent:{secret}", "default:x"]
    for authorization in (*map(basic, wrong), "Basic é", "Basic /w==", f"Bearer {secret}"):
        assert status(authorization) == 407, authorization
    assert status(basic(f"b:{secret}")) == 200
    assert relay.log_lines("refused with 407: the secret in its proxy URL is wrong")
    assert secret[:-1] not in relay.log


def test_an_enrolled_credential_goes_to_the_model_endpoint_only(backend, logins, combo, http):
    a, b = logins("ab")
    relay = combo(b)
    provider = {"headers": {"host": "chatgpt.com"}}
    named = {"extensions": {"sni_hostname": "chatgpt.com"}}
    upgrade = {"headers": {"upgrade": "websocket"}}
    elsewhere = [
        ("POST", f"https://{UNRELATED_HOST}{MODEL_PATH}", provider),
        ("POST", f"https://{UNRELATED_HOST}{MODEL_PATH}", provider | named),
        ("POST", f"https://chatgpt.com{MODEL_PATH}", {"headers": {"host": UNRELATED_HOST}}),
        ("POST", f"https://chatgpt.com:8443{MODEL_PATH}", {}),
        ("POST", f"https://chatgpt.com{MODEL_PATH}/%2e%2e/other", {}),
        ("POST", "https://chatgpt.com/backend-api/conversation", {}),
        ("GET", "https://chatgpt.com/backend-api/wham/usage", {}),
        ("DELETE", f"https://chatgpt.com{MODEL_PATH}", upgrade),
    ]

    for method, url, how in elsewhere:
        http(relay, a).request(method, url, json=BODY, **how)
    assert [request.account for request in backend.requests] == [a] * len(elsewhere)

    assert http(relay, a).post(f"https://chatgpt.com{MODEL_PATH}", json=BODY).is_success
    assert backend.served[-1].account is b
    assert not any("proxy-authorization" in request.headers for request in backend.requests)


def test_no_secret_is_in_the_log_a_saved_flow_or_mitmweb(backend, make_relay, client, tmp_path):
    """Behind a company's proxy, whose password all connections must give."""
    a, b, key = backend.login("a"), backend.login("b", used=88), backend.api_key("key")
    b.issue_tokens(lifetime=-1)
    saved = tmp_path / "flows"
    loud = {"termlog_verbosity": "debug", "proxy_debug": True}
    how = {"web": True, "args": ["-w", str(saved)], "upstream_auth": "me:company-password"}
    relay = start_combo(make_relay, [b, key], **how, **loud)
    users = [client(relay, a, transport=transport) for transport in ("ws", "http", "h1")]
    for user in users:
        assert user.run("Hello").clean
    relay.wait_for_log("Summary stored", len(users))
    b.spend()
    for user in users:
        assert user.resume("Go on").clean
        user.close()
    assert path(backend) == ["b"] * 3 + ["key"] * 3

    with httpx.Client(base_url=relay.web_url.partition("/?")[0], trust_env=False) as web:
        web.get(relay.web_url)
        shown = {page: web.get(page).content for page in ("/flows", "/flows/dump", "/events")}
    assert b"api.openai.com" in shown["/flows"]
    assert b"api.openai.com" in shown["/flows/dump"]
    assert b"billed per token" in shown["/events"]
    relay.stop()
    with saved.open("rb") as file:
        hosts = {flow.request.host for flow in io.FlowReader(file).stream()}
    assert hosts == {"chatgpt.com", "api.openai.com"}

    places = {**shown, "log": relay.log_file.read_bytes(), "saved": saved.read_bytes()}
    places |= {file.name: file.read_bytes() for file in relay.home.glob("relay.db*")}
    in_transit = basic(f"work:{relay.secret}").split()[1]
    secrets = [*b.secrets, *key.secrets, relay.secret, in_transit]
    found = [(p, s) for p, data in places.items() for s in secrets if s[-30:].encode() in data]
    assert not found
    assert relay.log_lines("proxy_debug stays off")
    assert {connect.authorization for connect in backend.connects} == {basic("me:company-password")}
    assert "auth.openai.com:443" in {connect.target for connect in backend.connects}
