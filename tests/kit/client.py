"""A light stand-in for Codex that needs no Node: the same requests, history and retries."""

import json
import re
import ssl
import uuid

import httpx
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect

from .accounts import new_id
from .certificates import trusting
from .results import Result
from .rules import LITE, LITE_ON_SOCKET, zstd

RETRIES = 5
SILENT_HTTP_RETRIES = 4
RETRIED_CODES = ("previous_response_not_found", "websocket_connection_limit_reached")
TURN_STATE = "x-codex-turn-state"


class Refused(Exception):
    """The turn fails."""


class Broken(Exception):
    """The request is worth sending again."""


def message(role, text, kind="user.text"):
    return {
        "type": "message",
        "id": new_id("msg"),
        "role": role,
        "content": [{"type": "input_text", "text": text}],
        "internal_chat_message_metadata_passthrough": {"content_item_kinds": [kind]},
    }


def open_socket(url, via, **how):
    """A WebSocket through a relay or the backend."""
    context = ssl.create_default_context(cafile=via.ca)
    # The library reads and writes from two threads, which TLS 1.3's session tickets can upset.
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    return connect(url, ssl=context, **{"proxy": via.proxy_url} | how)


class Client:
    """`via` is a relay or the backend; `proxy_url` overrides its address, as for a combo.

    transport: "ws" falls back to h2 as Codex does; "http" is h2 from the start; "h1" is HTTP/1.1.
    model: "gpt-5.5" calls tools directly, the default from JavaScript.
    commands: maps a command to its exit code and output; any other succeeds. Nothing is run.
    source: "thread_title" or "subagent" for those threads; `headers` adds or replaces headers.
    on_event: called with each event as it arrives.
    history: the input items, which a test may change. sent: each body or frame as it left.
    """

    def __init__(
        self,
        via,
        account,
        *,
        transport="ws",
        compress=True,
        proxy_url=None,
        model="gpt-6.3-astra",
        commands=None,
        source="user",
        headers=None,
        on_event=None,
        compact_at=250_000,
        timeout=60,
    ):
        self.via, self.proxy_url, self.transport, self.timeout = via, proxy_url, transport, timeout
        self.compress, self.model, self.source, self.compact_at = (
            compress,
            model,
            source,
            compact_at,
        )
        self.commands, self.headers, self.on_event = commands or {}, headers or {}, on_event
        self._socket = self._http = None
        self.sign_in(account)
        self.new_thread()

    def sign_in(self, account):
        """Quit and start again with this login, keeping the thread."""
        self.close()
        self.account, self._credentials = account, account.headers
        self._refresh_token = account.refresh_token
        self._cookie, self._on_socket, self._warm = None, self.transport == "ws", False
        return self

    def new_thread(self):
        self._hang_up()
        self.thread_id, self._window, self._tokens, self._warm = str(uuid.uuid4()), 0, 0, False
        tools = {"type": "additional_tools", "id": new_id("at"), "role": "developer", "tools": []}
        context = "<environment_context>\n  <cwd>/project</cwd>\n</environment_context>"
        self.sent = []
        self.history = [
            *([tools] if self._lite else []),
            message("developer", "You are a coding agent.", "model.base_instructions"),
            message("user", context, "environments.environment_context"),
        ]

    def run(self, prompt):
        """One turn in a new thread."""
        if self.sent:
            self.new_thread()
        return self.resume(prompt)

    def resume(self, prompt):
        """One more turn in this thread, on the same socket unless it was closed."""
        return self._attempt(lambda: self._turn(prompt))

    def ping(self):
        """Whether the open socket answers."""
        return self._socket.ping().wait(20)

    def compact(self):
        return self._attempt(self._compact)

    def close(self):
        self._hang_up()
        if self._http:
            self._http.close()
        self._http = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def _lite(self):
        return self.model != "gpt-5.5"

    @property
    def _address(self):
        if self.account.is_key:
            return "api.openai.com/v1/responses"
        return f"{self.account.origin.removeprefix('https://')}/backend-api/codex/responses"

    def _attempt(self, work):
        self._result, self._turn_id, self._state = Result(self.thread_id), str(uuid.uuid4()), None
        try:
            work()
            self._result.completed = True
        except Refused as refusal:
            self._hang_up()
            self._result.errors.append(str(refusal))
        return self._result

    def _turn(self, prompt):
        new = [message("user", prompt)]
        if self._tokens >= self.compact_at:
            self._compact()
        self.history += new
        while True:
            start = len(self.history)
            self._request("turn")
            if not any("call_id" in item for item in self.history[start:]):
                return
            if self._tokens >= self.compact_at:
                self._compact()

    def _compact(self):
        output = self._request("compaction")
        kept = [item for item in self.history if item.get("role") in ("developer", "user")]
        self.history = kept + [item for item in output if item["type"] == "compaction"]
        self._window, self._tokens = self._window + 1, 0

    def _request(self, kind):
        retries = 0
        while True:
            try:
                return self._exchange(kind)
            except (Broken, OSError, httpx.TransportError, WebSocketException) as error:
                if isinstance(error, TimeoutError | httpx.TimeoutException):
                    raise
                self._hang_up()
                retries += 1
                if retries > RETRIES:
                    if not self._on_socket:
                        raise Refused(repr(error)) from error
                    self._on_socket, retries = False, 0
                    self._result.errors.append(f"Falling back to HTTP: {error!r}")
                elif retries > 1 or not self._on_socket:
                    self._result.reconnects.append(f"Reconnecting {retries}/{RETRIES}: {error!r}")

    def _exchange(self, kind):
        if self._on_socket and not self._socket:
            self._open(kind)
        trigger = [{"type": "compaction_trigger"}] if kind == "compaction" else []
        items = self.history + trigger
        events = self._frame(kind, items) if self._on_socket else self._post(kind, items)
        return self._read(kind, items, events)

    def _read(self, kind, items, events):
        output, completed = [], False
        for event in events:
            self._result.events.append(event)
            if self.on_event:
                self.on_event(event)
            match event:
                case {"type": "response.metadata", "headers": headers}:
                    self._state = self._state or headers.get(TURN_STATE)
                case {"type": "response.output_item.done", "item": item}:
                    output.append(item)
                    if kind == "turn":
                        self._accept(item)
                case {"type": "response.completed", "response": response}:
                    self._tokens = response["usage"]["total_tokens"] if output else self._tokens
                    self._chain, completed = (response["id"], items + output), True
                case {"type": "error"} if status := event.get("status", event.get("status_code")):
                    self._fail(status, event, event.get("headers") or {})
                case {"type": "response.failed", "response": {"error": error}}:
                    raise (Refused if error.get("code") == "insufficient_quota" else Broken)(error)
                case {"type": "error"}:
                    raise Broken(event)
        if not completed:
            raise Broken("the stream ended before response.completed")
        return output

    def _accept(self, item):
        self.history.append(item)
        if item["type"] == "message":
            self._result.messages.append(item["content"][0]["text"])
        elif "call_id" in item:
            reply = {"type": f"{item['type']}_output", "call_id": item["call_id"]}
            self.history.append(reply | {"output": self._tool_output(item)})

    def _tool_output(self, call):
        name, argument = call["name"], call.get("input", call.get("arguments"))
        if script := re.fullmatch(r"text\(await tools\.(\w+)\((.*)\)\);", argument):
            name, argument = script.groups()
        printed, direct = {}, "Plan updated"
        if name == "exec_command":
            code, output = self.commands.get(json.loads(argument)["cmd"], (0, ""))
            printed = {
                "chunk_id": "1",
                "wall_time_seconds": 0.1,
                "exit_code": code,
                "output": output,
            }
            direct = f"Chunk ID: 1\nProcess exited with code {code}\nOutput:\n{output}"
        elif name == "apply_patch":
            files = re.findall(r"^\*\*\* (\w)\w+ File: (.*)", argument, re.MULTILINE)
            direct = "Exit code: 0\nOutput:\nSuccess. Updated the following files:\n"
            direct += "".join(f"{letter.replace('U', 'M')} {path}\n" for letter, path in files)
        if not script:
            return direct
        texts = "Script completed\nWall time 0.1 seconds\nOutput:\n", _json(printed)
        return [{"type": "input_text", "text": text} for text in texts]

    def _fail(self, status, body, headers):
        error = body.get("error") if isinstance(body.get("error"), dict) else {}
        limit = error.get("type") in ("usage_limit_reached", "insufficient_quota")
        waits = status == 429 and not limit and "retry-after" in headers
        if status >= 500 or status < 400 or waits or error.get("code") in RETRIED_CODES:
            raise Broken(status, body)
        if status == 401 and self._refresh():
            raise Broken(status, body)
        raise Refused(f"{status} {json.dumps(body)}")

    def _refresh(self):
        grant = {
            "client_id": "app_EMoamEEZ73f0CkXaXp7hrann",
            "grant_type": "refresh_token",
            "refresh_token": self._refresh_token,
        }
        if self.account.is_key:
            return False
        answer = self._pool().post("https://auth.openai.com/oauth/token", json=grant)
        if answer.is_success:
            self._refresh_token = answer.json()["refresh_token"]
            self._credentials["authorization"] = f"Bearer {answer.json()['access_token']}"
        return answer.is_success

    def _open(self, kind):
        try:
            self._socket = open_socket(
                f"wss://{self._address}",
                self.via,
                proxy=self.proxy_url or self.via.proxy_url,
                additional_headers=self._headers(kind if self._warm else "prewarm"),
                user_agent_header=None,
                open_timeout=self.timeout,
                close_timeout=0.2,
                ping_interval=None,
                max_size=None,
            ).__enter__()
        except InvalidStatus as refusal:
            response = refusal.response
            if response.status_code != 426:
                self._fail(response.status_code, _loads(response.body), {})
            self._on_socket = False
            return
        for cookie in self._socket.response.headers.get_all("set-cookie"):
            self._cookie = cookie.partition(";")[0]
        if not self._warm:
            self._warm = True
            try:
                self._read("prewarm", [], self._frame("prewarm", []))
            except Refused, Broken, WebSocketException:
                self._hang_up()
                self._open(kind)

    def _hang_up(self):
        if self._socket:
            self._socket.close()
        self._socket = self._chain = None

    def _frame(self, kind, items):
        body = {"type": "response.create", **self._body(kind, items)}
        if self._chain and items[: len(self._chain[1])] == self._chain[1]:
            previous, known = self._chain
            body |= {"previous_response_id": previous, "input": items[len(known) :]}
        if kind == "prewarm":
            body["generate"] = False
        if self._lite:
            body["client_metadata"][LITE_ON_SOCKET] = "true"
        if self._state:
            body["client_metadata"][TURN_STATE] = self._state
        self.sent.append(_json(body).encode())
        self._socket.send(self.sent[-1], text=True)
        while True:
            yield (event := _loads(self._socket.recv(self.timeout)))
            if event.get("type") == "response.completed":
                return

    def _pool(self):
        self._http = self._http or httpx.Client(
            proxy=self.proxy_url or self.via.proxy_url,
            verify=trusting(self.via.ca),
            http2=self.transport != "h1",
            trust_env=False,
            timeout=self.timeout,
        )
        self._http.cookies.clear()  # One cookie serves both transports, so it is kept here.
        return self._http

    def _post(self, kind, items):
        data = _json(self._body(kind, items)).encode()
        headers = {"accept": "text/event-stream", "content-type": "application/json"}
        if self.compress and not self.account.is_key:
            data, headers["content-encoding"] = zstd.compress(data), "zstd"
        if self._lite:
            headers[LITE] = "true"
        if self._state:
            headers[TURN_STATE] = self._state
        for silent_retries in range(SILENT_HTTP_RETRIES, -1, -1):
            self.sent.append(data)
            sending = {"content": data, "headers": headers | self._headers(kind)}
            with self._pool().stream("POST", f"https://{self._address}", **sending) as response:
                self._cookie = response.headers.get("set-cookie", "").split(";")[0] or self._cookie
                if response.status_code == 200:
                    self._state = self._state or response.headers.get(TURN_STATE)
                    lines = _lines(response)
                    yield from (_loads(line[5:]) for line in lines if line.startswith(b"data:"))
                    return
                body = _loads(response.read())
            if response.status_code < 500 or not silent_retries:
                self._fail(response.status_code, body, response.headers)

    def _turn_metadata(self, kind):
        metadata = {
            "session_id": self.thread_id,
            "thread_id": self.thread_id,
            "turn_id": "" if kind == "prewarm" else self._turn_id,
            "window_id": f"{self.thread_id}:{self._window}",
            "window_number": self._window,
            "request_kind": kind,
            "thread_source": self.source,
            "model": self.model,
        }
        return {
            "x-codex-window-id": metadata["window_id"],
            "x-codex-turn-metadata": _json(metadata),
        }

    def _headers(self, kind):
        return {
            **self._credentials,
            "user-agent": "codex_exec/0.182.0 (synthetic)",
            "originator": "codex_exec",
            "version": "0.182.0",
            "x-codex-routing-hint": f"model={self.model}",
            **dict.fromkeys(("session-id", "thread-id", "x-client-request-id"), self.thread_id),
            **self._turn_metadata(kind),
            **({"cookie": self._cookie} if self._cookie else {}),
            **self.headers,
        }

    def _body(self, kind, items):
        ids = {"session_id": self.thread_id, "thread_id": self.thread_id, "turn_id": self._turn_id}
        return {
            "model": self.model,
            "stream": True,
            "input": items,
            **({} if self._lite else {"tools": []}),
            "tool_choice": "auto",
            "parallel_tool_calls": not self._lite,
            "reasoning": {"effort": "low", **({"context": "all_turns"} if self._lite else {})},
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": self.thread_id,
            "client_metadata": ids | self._turn_metadata(kind),
        }


def _lines(response):
    """httpx's own `iter_lines` also breaks at U+2028, which JSON may hold."""
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines


def _json(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _loads(data):
    try:
        return json.loads(data)
    except ValueError:
        return {"unreadable": repr(data)}
