"""What passes through: streams as they arrive, other hosts and paths untouched."""

import json

import pytest

from tests.kit import UNRELATED_HOST, Gate, open_socket, say, trusting

WITHOUT_WIRE = """\
from relay_addon.hooks import assemble
from relay_addon.hooks.wire import Wire

addons = [addon for addon in assemble(None) if not isinstance(addon, Wire)]
"""


@pytest.mark.parametrize("way", ["ws", "http", "h1"])
@pytest.mark.parametrize("held_before", ["response.output_text.done", "response.completed"])
def test_no_delta_is_held_back(backend, relay, client, way, held_before):
    gate, deltas = Gate(before=held_before), []

    def release_once_all_have_come(event):
        deltas.append(event.get("delta", ""))
        if "".join(deltas) == "One two three.":
            gate.release()

    backend.script(say("One two three.", deltas=7, gate=gate))
    user = client(relay, backend.login("a"), transport=way, on_event=release_once_all_have_come)
    assert user.run("Count").clean
    assert backend.served[0].raw == user.sent[-1]


@pytest.mark.parametrize("way", ["ws", "http", "h1"])
def test_the_same_messages_arrive_without_the_wire_module(
    backend, start_relay, client, tmp_path, way
):
    (script := tmp_path / "plain.py").write_text(WITHOUT_WIRE)
    a, seen = backend.login("a"), []
    for relay in (start_relay(), start_relay(script=script)):
        user, events = client(relay, a, transport=way), []
        # Lengths on both sides of each size at which a frame's header changes.
        for size, deltas in ((3, 1), (4000, 300), (130, 1), (70_000, 1), (300_000, 3)):
            backend.script(say("é漢🙂x" * (size // 4 + 1), deltas=deltas))
            events += user.resume("ü🙂" * size).events
            assert backend.served[-1].raw == user.sent[-1]
        seen.append([(e["type"], e.get("delta"), e.get("text")) for e in events])
    assert seen[0] == seen[1]
    assert len(seen[0]) > 300


def test_a_model_socket_passes_pings_fragments_and_its_close(backend, relay):
    a = backend.login("a")
    frame = json.dumps(
        {
            "type": "response.create",
            "model": "gpt-5.5",
            "instructions": "Be brief.",
            "input": [{"role": "user", "content": "漢字"}],
            "stream": True,
            "store": False,
        },
        ensure_ascii=False,
    )
    for compression in ("deflate", None):
        with open_socket(
            "wss://chatgpt.com/backend-api/codex/responses",
            relay,
            additional_headers=a.headers,
            compression=compression,
        ) as socket:
            assert socket.ping(b"there?").wait(20)
            socket.send([frame[:10], frame[10:50], frame[50:]])
            while json.loads(socket.recv(20))["type"] != "response.completed":
                pass
        assert socket.close_code == 1000
        assert backend.served[-1].raw == frame.encode()


def test_a_socket_to_another_path_is_untouched(backend, relay):
    address = "wss://chatgpt.com/backend-api/echo"
    with open_socket(address, relay) as socket:
        for message in ('{"type":"response.create"}', b"\x00\xff", "漢" * 50_000):
            socket.send(message)
            assert socket.recv(20) == message


def test_a_426_reaches_codex_at_once(backend, relay, codex):
    backend.websocket = False
    assert codex(relay, backend.login("a")).run("Hello").clean
    assert len(backend.find(kind="upgrade")) == 1


@pytest.mark.parametrize("host", [UNRELATED_HOST, "auth.openai.com"])
def test_other_hosts_are_not_decrypted(backend, relay, http, host):
    # Trusting only the backend's CA, which mitmproxy's certificates would fail.
    assert http(relay, verify=trusting(backend.ca)).get(f"https://{host}/").status_code in (
        200,
        404,
    )
    with pytest.raises(Exception, match="CERTIFICATE_VERIFY_FAILED"):
        http(relay, verify=trusting(backend.ca)).get("https://chatgpt.com/")


def test_a_host_header_does_not_make_another_host_a_provider(backend, relay, http):
    a = backend.login("a", used=88)
    body = {"model": "m", "instructions": "x", "input": [], "stream": True, "store": False}
    answer = http(relay, a).post(
        f"https://{UNRELATED_HOST}/backend-api/codex/responses",
        json=body,
        headers={"host": "chatgpt.com", "session-id": "s"},
        extensions={"sni_hostname": "chatgpt.com"},
    )
    assert answer.headers["x-codex-primary-used-percent"] == "88.0"
    relay.stop()
    assert not relay.query("SELECT * FROM relay_sessions")
    assert not backend.summaries


def test_other_addons_keep_working(backend, start_relay, client, tmp_path, transport):
    relay = start_relay(modify_headers="/~q/x-added/yes", save_stream_file=tmp_path / "flows")
    user = client(relay, backend.login("a"))
    assert user.run("A needle").clean
    user.close()
    relay.stop()
    assert backend.served[0].headers["x-added"] == "yes"
    assert user.sent[-1] in (tmp_path / "flows").read_bytes()
