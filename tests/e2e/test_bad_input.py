"""What the relay cannot read goes on to the provider as it is, and the log says why, once."""

import base64
import gzip
import json
import sys
from functools import reduce
from operator import getitem

import psutil
import pytest

from tests.kit import message, open_socket, say
from tests.kit.rules import zstd

ADDRESS = "chatgpt.com/backend-api/codex/responses"
AS_CODEX = {"thread-id": "thread", "originator": "codex_exec"}
BODY = {
    "model": "gpt-5.5",
    "instructions": "Be brief.",
    "input": [message("user", "Hello")],
    "stream": True,
    "store": False,
}
MB = 2**20


def encoded(**changes):
    return json.dumps(BODY | changes).encode()


def nested(levels):
    return b"[" * levels + b"]" * levels


UNREADABLE = [
    (b"", "empty|truncated"),
    (encoded()[:-30], "cut short|truncated"),
    (encoded()[:-1] + b',"x":{}', "truncated"),
    (b"Hello", "not a JSON object|malformed"),
    (b"null", "not a JSON object|got `null`"),
    (b"[{}]", "not a JSON object|got `array`"),
    (encoded() + encoded(), "trailing characters"),
    (b"\xef\xbb\xbf" + encoded(), "not a JSON object|malformed"),
    (encoded().decode().encode("utf-16"), "not a JSON object|not UTF-8"),
    (encoded().replace(b"Hello", b"H\xe9llo"), "not UTF-8"),
    (encoded().replace(b'"Hello"', nested(1_000_000)), "nested too deeply"),
    (encoded(input=7), "got `int`"),
    (encoded(input={"role": "user"}), "got `object`"),
    (encoded(input=[None, "Hello"]), "not an object"),
    (encoded(instructions=["Be brief."], input=[{}]), "instructions are not text"),
    (encoded(messages="Hello"), "messages are not a list"),
]
PACKED = zstd.compress(encoded())
BADLY_PACKED = [
    ("zstd", PACKED[:-9], "cut short, or is not valid zstd"),
    ("zstd", b"", "cut short, or is not valid zstd"),
    ("zstd", encoded(), "cut short, or is not valid zstd"),
    ("zstd", PACKED + b"more", "more after its end"),
    ("zstd", PACKED[:12] + bytes(len(PACKED) - 12), "not valid zstd"),
    ("zstd", zstd.compress(b"\xff\xfe"), "not UTF-8"),
    ("gzip", gzip.compress(encoded())[:-12], "gzip body is cut short"),
    ("rot13", encoded(), "content encoding rot13"),
]
ODD = [None, True, -1.5, "", "x", [], [[]], [None], {}, {"type": {}}]


@pytest.fixture(autouse=True)
def never_a_fault(relay):
    yield
    assert not relay.log_lines("fault in the relay|Addon error")


@pytest.fixture
def owed(backend, relay, http):
    """An account whose next request in the thread is due a block, so that its body is read."""
    a, b = backend.login("a", used=96), backend.login("b")
    assert post(http(relay, a), encoded()).is_success
    return b


def post(web, data, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return web.post(f"https://{ADDRESS}", content=data, headers=AS_CODEX | headers)


def exchange(socket, data):
    """The event that ends the answer to one frame."""
    socket.send(data, text=data.isascii())
    while (event := json.loads(socket.recv(30)))["type"] not in ("error", "response.completed"):
        pass
    return event


def check_passed_on(backend, relay, send, data, cause):
    before = len(relay.log_lines("went on"))
    status = send(data)
    assert backend.turns[-1].raw == data
    assert status == backend.turns[-1].status, "the answer is the provider's own"
    relay.wait_for_log(f"went on unchanged: .*({cause})")
    lines = [line.partition("] ")[2] for line in relay.log_lines("went on")]
    assert len(lines) <= before + 1
    assert len(lines) == len(set(lines))


@pytest.mark.parametrize("state", ["calm", "switching"])
def test_bodies(backend, relay, http, owed, state):
    web = http(relay, owed if state == "switching" else backend.accounts["a"], http2=True)
    for encoding, data, cause in [*(("identity", *case) for case in UNREADABLE), *BADLY_PACKED]:
        if state == "calm" and "instructions" in cause:
            continue  # The provider takes it, and so nothing ever reads it.

        def send(data, encoding=encoding):
            return post(web, data, content_encoding=encoding).status_code

        check_passed_on(backend, relay, send, data, cause)

    assert post(http(relay, owed), PACKED, content_encoding="zstd").is_success
    assert len(backend.served[-1].blocks) == 1, "the handoff has waited for a request that is whole"


def test_frames(backend, relay, owed):
    with open_socket(f"wss://{ADDRESS}", relay, additional_headers=owed.headers | AS_CODEX) as ws:
        for data, cause in UNREADABLE:
            check_passed_on(backend, relay, lambda data: exchange(ws, data)["status"], data, cause)
        assert exchange(ws, encoded(type="response.create"))["type"] == "response.completed"
    assert len(backend.served[-1].blocks) == 1


def test_nesting_that_can_be_skipped_but_not_decoded(backend, relay, http, owed, transport):
    data = encoded(type="response.create").replace(b'"Hello"', nested(60_000))
    cause = "nested too deeply"
    if transport == "http":
        web = http(relay, owed)
        check_passed_on(backend, relay, lambda data: post(web, data).status_code, data, cause)
        return
    with open_socket(f"wss://{ADDRESS}", relay, additional_headers=owed.headers | AS_CODEX) as ws:
        check_passed_on(backend, relay, lambda data: exchange(ws, data)["status"], data, cause)


def paths(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from paths(value[key], (*path, key))


def oddly_typed(document):
    """A copy for each odd value in each place."""
    for *parents, key in paths(document):
        for odd in ODD:
            copy = json.loads(json.dumps(document))
            reduce(getitem, parents, copy)[key] = odd
            yield copy


@pytest.mark.parametrize("way", ["http", "ws", "no session id"])
def test_any_type_in_any_place_of_a_request(backend, relay, http, way):
    call = {"type": "function_call", "name": "shell", "call_id": "1", "arguments": '{"cmd":"a"}'}
    result = {"type": "function_call_output", "call_id": "1", "output": "Exit code: 1\nOutput:"}
    items = [message("user", "Hi"), call, result, {"type": "reasoning", "encrypted_content": "x"}]
    metadata = {"x-codex-turn-metadata": "{}", "x-codex-turn-state": "state"}
    whole = BODY | {"type": "response.create", "input": items, "client_metadata": metadata}
    bodies = [json.dumps(body).encode() for body in oddly_typed(whole)]
    # Each answer comes from an account that is nearly spent, so each request is a switch.
    accounts = [backend.login(name, used=96) for name in "ab"]
    backend.strict, backend.on_turn = False, say(deltas=0)
    headers = [a.headers | ({} if way == "no session id" else AS_CODEX) for a in accounts]
    if way == "ws":
        with (
            open_socket(f"wss://{ADDRESS}", relay, additional_headers=headers[0]) as one,
            open_socket(f"wss://{ADDRESS}", relay, additional_headers=headers[1]) as other,
        ):
            for n, data in enumerate(bodies):
                assert exchange((one, other)[n % 2], data)["type"] == "response.completed"
    else:
        web = http(relay, http2=True)
        for n, data in enumerate(bodies):
            assert web.post(f"https://{ADDRESS}", content=data, headers=headers[n % 2]).is_success
    assert len(backend.served) == len(bodies) == 320
    blocks = [request.raw.count(b"<context_handoff>") for request in backend.served]
    assert max(blocks) <= 1
    assert way == "no session id" or sum(blocks) > len(bodies) / 2


def jwt(claims):
    return b"Bearer e30.%b.x" % base64.urlsafe_b64encode(claims).rstrip(b"=")


def test_tokens(backend, relay, http):
    tokens = [
        *(b"", b"Bearer", b"Basic YTpi", b"Bearer x", b"Bearer ..", b"Bearer a.%.c"),
        *(b"Bearer \xff.\xfe\xfd.\xfc", b"Bearer " + b"x" * 30_000),
        *map(jwt, (b"", b'{"sub":"cut', b"\xff\xfe", b"[1]", b"null", b"[" * 20_000)),
        *map(jwt, (b'{"sub":7,"https://api.openai.com/auth":[]}', b'{"sub":"\\ud800"}')),
    ]
    for token in tokens:
        answer = post(http(relay), encoded(), authorization=token, chatgpt_account_id=b"\xff")
        assert answer.status_code == 401
        assert backend.turns[-1].headers["authorization"] == token.decode("latin-1")
        assert backend.turns[-1].raw == encoded()
        headers = {"authorization": token.decode("ascii", "ignore")[:4000]}
        with pytest.raises(Exception, match="HTTP 401"):
            open_socket(f"wss://{ADDRESS}", relay, additional_headers=headers).__enter__()
    assert len(backend.find(kind="upgrade")) == len(tokens)
    assert len(relay.log_lines("it has no bearer token")) == 1
    assert len(relay.log_lines("token names no user")) == 1


def test_quota_that_is_no_number(backend, relay, client, transport):
    a = backend.login("a", usage_null=True)
    user = client(relay, a)
    texts = ["", "full", "88%", "8,8", "NaN", "inf", "-88", "1e999", "9" * 5000, "八十八"]
    for odd in [*texts, *([None, True, [88], {"a": 88}, -88, 1e300] if transport == "ws" else [])]:
        window = dict.fromkeys(("used_percent", "window_minutes", "reset_at"), odd)
        headers = {f"x-codex-primary-{name.replace('_', '-')}": odd for name in window}
        limits = [{"primary": window, "secondary": odd}, odd]
        events = [{"type": "codex.rate_limits", "rate_limits": one} for one in limits]
        a.update(quota_headers=headers.copy, quota_events=events.copy)
        result = user.resume("Go on")
        assert result.clean
        assert transport == "http" or events[0] in result.events
    assert len(relay.log_lines("quota that is not a percentage")) == 1
    assert not relay.log_lines("Quota:")
    assert not backend.summaries


def test_a_body_past_a_limit(backend, relay, http, owed):
    backend.strict, web = False, http(relay, owed)
    for data, cause in (
        (encoded(input=[{}] * 200_001), "limit of 200,000 items"),
        (encoded()[:-1] + b',"tools":[%b0]}' % (b"0," * 4_000_000), "limit of 4,000,000 values"),
        (encoded().ljust(128 * MB + 1), "limit of 128 MB"),
    ):
        check_passed_on(backend, relay, lambda data: post(web, data).status_code, data, cause)


def zstd_bomb(size, *, declared, window_log=17):
    """Written by hand, since no test has the time to compress that much: blocks of one byte."""
    head = b"\x28\xb5\x2f\xfd" + bytes((0xC0 * declared, (window_log - 10) << 3))
    block, last = ((2**17 << 3 | 2 | end).to_bytes(3, "little") + b" " for end in (0, 1))
    return head + size.to_bytes(8, "little") * declared + block * (size // 2**17 - 1) + last


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can cap another process")
def test_a_bomb_is_never_unpacked(backend, relay, http, owed):
    assert zstd.decompress(zstd_bomb(MB, declared=True)) == b" " * MB
    backend.strict, web = False, http(relay, owed)
    process = psutil.Process(relay.process.pid)
    memory, seconds = process.memory_info().data + 112 * MB, int(sum(process.cpu_times())) + 20
    process.rlimit(psutil.RLIMIT_DATA, (memory, memory))
    process.rlimit(psutil.RLIMIT_CPU, (seconds, seconds))

    size = 32 * 2**30
    for encoding, data, cause in (
        ("zstd", zstd_bomb(size, declared=False), "limit of 128 MB"),
        ("zstd", zstd_bomb(size, declared=True), "limit of 128 MB"),
        ("zstd", zstd_bomb(size, declared=False, window_log=31), "not valid zstd"),
        ("zstd", PACKED + zstd_bomb(size, declared=True), "more after its end"),
        ("gzip", gzip.compress(b" " * 200 * MB, 1), "limit of 128 MB"),
    ):
        # With no session id the body must be read, whatever came before.
        def send(data, encoding=encoding):
            headers = {"content-encoding": encoding}
            return web.post(f"https://{ADDRESS}", content=data, headers=headers).status_code

        check_passed_on(backend, relay, send, data, cause)
    backend.strict = True
    assert post(web, encoded()).is_success
    assert len(backend.served[-1].blocks) == 1
