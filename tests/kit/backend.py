"""The fake provider: ChatGPT's Codex backend, the OpenAI API, the login server, a local model."""

import asyncio
from collections import deque
from dataclasses import replace

from . import events, rules
from .accounts import Account, new_id
from .answers import Endless, Garbage, Gate, Reply, Status, say, shell, summary
from .certificates import UNRELATED_HOST
from .channels import Http, Socket, pairs
from .records import Request
from .server import Server

CLIENT_ID = "app_EMoamEEZ73f0CkXaXp7hrann"
KINDS = {
    "/backend-api/codex/responses": "turn",
    "/v1/responses": "turn",
    "/v1/chat/completions": "turn",
    "/backend-api/wham/usage": "usage",
    "/oauth/token": "refresh",
}


class Backend(Server):
    """Runs in a thread of this process, from `with` or `start()`.

    `on_turn`, `on_compaction`, `on_summary`, `on_usage` and `on_refresh` each take an answer (see
    answers.py), a list of answers to give one by one, or a function from the request to an answer.
    None is the usual answer. A request that the rules or the account refuse uses up none.

    websocket: False answers upgrades with 426.
    record: False keeps no requests. strict: False leaves Responses bodies unread as well.
    """

    def __init__(self, *, record=True, strict=True):
        super().__init__()
        self.record, self.strict, self._round = record, strict, -1
        self.reset()

    def reset(self):
        """Start afresh. A login that is added from now on is a new user, whatever its name."""
        self._round += 1
        self.websocket, self.accounts, self.requests, self.crashes = True, {}, [], []
        self.connects = []
        self.on_turn = self.on_compaction = self.on_summary = None
        self.on_usage = self.on_refresh = None
        self._script, self._stored = deque(), {}

    def login(self, name, **state):
        """Add a ChatGPT account; `state` is any attribute of `Account`, such as `used=88`."""
        identity = {key: state.pop(key) for key in ("user", "workspace") if key in state}
        if self._round:
            user = f"user-{name}-{self._round}"
            identity = {"user": user, "workspace": new_id("w")} | identity
        self.accounts[name] = Account(name, **identity).update(**state)
        return self.accounts[name]

    def api_key(self, name, **state):
        self.accounts[name] = Account(name, is_key=True, rejects="others").update(**state)
        return self.accounts[name]

    def share_responses(self, *keys):
        """Let these read each other's stored responses, as the keys of one project can."""
        shared = {}
        self._stored |= dict.fromkeys(keys, shared)

    def script(self, *answers):
        """Queue the answers to the next turn requests, ahead of `on_turn`."""
        self._script.extend(answers)

    def find(self, **attributes):
        """Recorded requests, as in `find(kind="turn", account=b, outcome="limit")`."""
        wanted = attributes.items()
        return [r for r in self.requests if all(getattr(r, k) == v for k, v in wanted)]

    @property
    def turns(self):
        """Every turn request, refused ones too."""
        return self.find(kind="turn")

    @property
    def served(self):
        return self.find(kind="turn", outcome="completed")

    @property
    def summaries(self):
        return self.find(kind="summary")

    @property
    def leaks(self):
        """Requests that held another account's cookie or turn state."""
        return [request for request in self.requests if request.foreign]

    async def app(self, scope, receive, send):
        if scope["type"] == "http":
            await self._http(self._request(scope), receive, send)
        elif scope["type"] == "websocket":
            await self._socket(self._request(scope), receive, send)

    def _request(self, scope):
        headers = {}
        for name, value in ((n.decode(), v.decode("latin-1")) for n, v in scope["headers"]):
            headers[name] = f"{headers[name]}; {value}" if name in headers else value
        token = headers.get("authorization", "").removeprefix("Bearer ")
        host, path = headers.get("host", "").partition(":")[0], scope["path"]
        serves = {"api.openai.com": "/v1/", "auth.openai.com": "/oauth/", "127.0.0.1": "/"}
        prefix = "/backend-api/" if f".{host}".endswith(".chatgpt.com") else serves.get(host)
        return Request(
            kind=KINDS.get(path, "other") if prefix and path.startswith(prefix) else "other",
            account=next((a for a in [*self.accounts.values()] if token in a.access_tokens), None),
            method=scope.get("method", "GET"),
            host=host,
            path=path,
            transport="http" if scope["type"] == "http" else "ws",
            http_version=scope["http_version"],
            connection=scope["client"][1],
            headers=headers,
        )

    async def _http(self, request, receive, send):
        chunks = [await receive()]
        while chunks[-1].get("more_body"):
            chunks.append(await receive())
        request.raw = b"".join(chunk.get("body", b"") for chunk in chunks)
        if chunks[-1]["type"] == "http.disconnect":
            return
        stored = self._stored.setdefault(request.account, {})
        answering = asyncio.create_task(self._answer(request, Http(request, send), stored))
        answering.add_done_callback(self._note_crash)
        await receive()  # Returns when the response has ended or the caller has gone.
        if request.outcome == "pending":
            answering.cancel()

    async def _socket(self, upgrade, receive, send):
        await receive()
        if upgrade.kind != "turn":
            return await self._other_socket(upgrade, receive, send)
        frame = replace(upgrade)
        upgrade.kind = "upgrade"
        await self._answer(upgrade, Http(upgrade, send, "websocket."), {})
        if upgrade.status != 101:
            return None
        chain, frames = {}, asyncio.Queue()

        async def answer_in_order():
            while True:
                request = replace(frame, raw=await frames.get())
                await self._answer(request, Socket(request, send), chain)
                if request.outcome in request.account.hangs_up:
                    return await send({"type": "websocket.close", "code": 1000})

        answering = asyncio.create_task(answer_in_order())
        answering.add_done_callback(self._note_crash)
        while (message := await receive())["type"] == "websocket.receive":
            data = message.get("bytes") or (message.get("text") or "").encode()
            # Codex asks to end an answer early. Here the answer is always faster.
            if not data.startswith(b'{"type":"response.interrupt"'):
                frames.put_nowait(data)
        answering.cancel()
        return None

    async def _other_socket(self, request, receive, send):
        """A path that ends in /echo sends each frame back."""
        request.kind = "other"
        if not request.path.endswith("/echo"):
            await self._answer(request, Http(request, send, "websocket."), {})
            return
        await send({"type": "websocket.accept"})
        while (message := await receive())["type"] == "websocket.receive":
            await send(message | {"type": "websocket.send"})

    def _note_crash(self, task):
        if not task.cancelled() and task.exception():
            self.crashes.append(task.exception())

    async def _answer(self, request, channel, chain):
        try:
            try:
                if request.kind == "turn":
                    self._read(request, chain)
            finally:
                request.foreign = rules.foreign_state(request)
                if self.record:
                    self.requests.append(request)
            await self._route(request, channel, chain)
        except Status as refusal:
            request.outcome, request.error = refusal.outcome, refusal.body
            await channel.json(refusal.body, refusal.status, refusal.headers)
        except asyncio.CancelledError:
            if request.outcome == "pending":
                request.outcome = "aborted"
            raise

    def _read(self, request, chain):
        if request.from_relay:
            request.kind = "summary"
        if not (self.strict or request.is_chat):
            if request.transport == "ws" and b'"generate":false' in request.raw:
                request.kind = "prewarm"
            return
        request.body = rules.decode(request)
        request.input = rules.own_items(request)
        if request.body.get("generate") is False:
            request.kind = "prewarm"
        elif request.items("compaction_trigger"):
            request.kind = "compaction"
        rules.check_fields(request)
        if previous := request.body.get("previous_response_id"):
            if previous not in chain:
                code, message = "previous_response_not_found", f"Response {previous} not found."
                raise rules.error(message, code, outcome="lost", param="previous_response_id")
            request.input = chain[previous] + request.input
        rules.check_items(request)

    async def _route(self, request, channel, chain):
        match request.kind:
            case "upgrade":
                await self._upgrade(request, channel)
            case "usage":
                rules.check_credentials(request)
                if await self._scripted(request, channel, Reply()):
                    await self._finish(request, channel, request.account.usage())
            case "refresh":
                await self._refresh(request, channel)
            case "other":
                await self._finish(request, channel, self._side_call(request))
            case _:
                await self._model(request, channel, chain)

    async def _finish(self, request, channel, body):
        request.outcome = "completed"
        await channel.json(body)

    def _side_call(self, request):
        if request.host == UNRELATED_HOST:
            return {"host": UNRELATED_HOST}
        if request.path.endswith("/models"):
            return {"models": [], "object": "list", "data": []}
        if request.path != "/backend-api/wham/accounts/check":
            raise Status(404, {"detail": "Not Found"})
        rules.check_credentials(request)
        entry = {
            "id": request.account.workspace,
            "plan_type": "plus",
            "workspace_backend_origin": request.account.origin,
            "account_routing_override": "NO_CONSTRAINT",
        }
        return {"accounts": [entry]}

    async def _refresh(self, request, channel):
        body = request.body = rules.decode(request)
        token = body.get("refresh_token")
        owners = (a for a in self.accounts.values() if token in a.refresh_tokens)
        account = request.account = next(owners, None)
        grant = body.get("client_id"), body.get("grant_type")
        if not account or grant != (CLIENT_ID, "refresh_token"):
            raise Status(400, {"error": "invalid_grant"}, outcome="invalid")
        if not await self._scripted(request, channel, Reply()):
            return
        if code := account.refresh_tokens[token]:
            raise rules.error("Sign in again.", code, 401, "unauthorized")
        account.refresh_tokens[token] = "refresh_token_reused"
        account.issue_tokens()
        tokens = dict.fromkeys(("id_token", "access_token"), account.token)
        await self._finish(request, channel, tokens | {"refresh_token": account.refresh_token})

    async def _upgrade(self, request, channel):
        rules.check_credentials(request)
        account = request.account
        if not self.websocket:
            raise rules.error("Use HTTP.", "upgrade_required", 426, "fault")
        if account.spent and account.limit.form == "upgrade" and not account.credits:
            headers = account.quota_headers() | {"retry-after": str(account.limit.resets_in)}
            raise Status(429, {"error": account.limit_error()}, headers, "limit")
        request.outcome, request.status = "completed", 101
        await channel.send({"type": "websocket.accept", "headers": pairs(_cookie(account))})

    async def _model(self, request, channel, chain):
        local_model = request.is_chat and request.host == "127.0.0.1"
        if not local_model and not await self._admit(request, channel):
            return
        usual = {"summary": summary(), "prewarm": Reply(reasoning=False, tokens=10)}
        reply = await self._scripted(request, channel, usual.get(request.kind, say()))
        if not reply:
            return
        if reply.used is not None:
            request.account.used = reply.used
        if request.is_chat:
            await self._chat(request, channel, reply)
        else:
            await self._respond(request, channel, reply, chain)
        if request.kind in ("turn", "compaction") and request.account and request.account.limit:
            request.account.limit.after -= 1

    async def _admit(self, request, channel):
        """Refuse what the account would refuse. False means that a stream has said so."""
        rules.check_credentials(request)
        account, prewarm = request.account, request.kind == "prewarm"
        if account.throttle and not prewarm:
            account.throttle -= 1
            code = {"code": "rate_limit_exceeded"} if account.is_key else {}
            wait = {} if account.retry_after is None else {"retry-after": str(account.retry_after)}
            body = {"error": {"message": "Rate limit exceeded", **code}}
            raise Status(429, body, wait, "throttled")
        if account.spent and (account.limit.prewarm or not prewarm):
            if not account.credits:
                await self._refuse_for_limit(request, channel)
                return False
            account.credits_spent += 1
        rules.check_encrypted(request)
        return True

    async def _refuse_for_limit(self, request, channel):
        account = request.account
        limit, error = account.limit, account.limit_error()
        with_status = limit.form in ("status", "upgrade") or not request.body.get("stream", True)
        refusal = Status(429, {"error": error}, account.quota_headers(), "limit")
        if with_status and not (limit.output and request.transport == "ws"):
            raise refusal
        request.outcome, request.error = "limit", refusal.body
        request.output = [events.message("Partial output.")] if limit.output else []
        if limit.call and request.kind == "turn":
            request.output += events.output_items(request, shell(limit.call))
        final = events.response(request, new_id("resp"), 10)
        await self._begin(request, channel)
        for event in events.stream(final, request.output, 2):
            await channel.event(event)
        if with_status:
            raise refusal
        failed = {
            "type": "response.failed",
            "response": final | {"status": "failed", "error": error},
        }
        await channel.event(failed if limit.form == "failed" else {"type": "error", "error": error})
        await channel.end()

    async def _scripted(self, request, channel, usual):
        """The reply to give, or None if a fault has been given in its place."""
        if request.kind == "turn" and self._script:
            answer = self._script.popleft()
        else:
            answer = getattr(self, f"on_{request.kind}", None)
        if isinstance(answer, list):
            answer = answer.pop(0) if answer else None
        match answer(request) if callable(answer) else answer:
            case None:
                return usual
            case Gate() as gate:
                await _hold(gate)
                return usual
            case Reply() as reply:
                if reply.gate and not reply.gate.before:
                    await _hold(reply.gate)
                return reply
            case Status() as status:
                raise replace(status)
            case Garbage(data):
                request.outcome = "fault"
                await channel.start({})
                await channel.write(data)
                await channel.end()
            case Endless(chunk, pace):
                await channel.start({})
                while True:
                    await channel.write(chunk)
                    await asyncio.sleep(pace)
            case other:
                raise TypeError(f"{other!r} is not an answer")
        return None

    async def _begin(self, request, channel):
        if not request.on_chatgpt:
            await channel.start({"content-type": "text/event-stream; charset=utf-8"})
            return
        account = request.account
        state = {"x-codex-turn-state": f"state.{account.name}.{new_id('t')}"}
        await channel.start(account.quota_headers() | state | _cookie(account))
        if request.transport == "ws" and request.kind != "prewarm":
            for event in [*account.quota_events(), {"type": "response.metadata", "headers": state}]:
                await channel.event(event)

    async def _respond(self, request, channel, reply, chain):
        request.output = events.output_items(request, reply)
        final = events.response(request, new_id("resp"), reply.tokens)
        if request.transport == "ws":
            chain.clear()  # A socket remembers its latest response only.
        if request.transport == "ws" or (self.strict and request.body.get("store") is not False):
            chain[final["id"]] = request.input + request.output
        if request.body and not request.body.get("stream") and request.transport == "http":
            await self._finish(request, channel, final)
            return
        await self._begin(request, channel)
        # The ChatGPT backend is only known to give a summary's text in the finished item.
        deltas = 0 if request.kind == "summary" and request.on_chatgpt else reply.deltas
        last = {"type": "response.completed", "response": final}
        listed = [*events.stream(final, request.output, deltas), last, *filter(None, [reply.then])]
        for number, event in enumerate(listed):
            event["sequence_number"] = number
        if await self._play(request, channel, reply, [(e["type"], e) for e in listed]):
            await channel.end()

    async def _chat(self, request, channel, reply):
        completion, chunks = events.chat(request, reply)
        if not request.body.get("stream"):
            await self._finish(request, channel, completion)
            return
        await channel.start({"content-type": "text/event-stream; charset=utf-8"})
        named = [("response.output_text.delta", chunk) for chunk in chunks[:-1]]
        if await self._play(request, channel, reply, [*named, ("response.completed", chunks[-1])]):
            await channel.write(b"data: [DONE]\n\n", more=False)

    async def _play(self, request, channel, reply, named_events):
        gate = reply.gate
        for name, event in named_events:
            if gate and gate.before == name:
                await _hold(gate)
                gate = None
            if reply.drop == name:
                request.outcome = "dropped"
                await self.cut(request.connection)
                return False
            if reply.pace and name == "response.output_text.delta":
                await asyncio.sleep(reply.pace)
            if name == "response.completed":
                # Set first, so that whoever has seen the last event finds the record final.
                request.outcome = "completed"
            await channel.event(event)
        return True


def _cookie(account):
    return {"set-cookie": f"__cf_bm=cookie.{account.name}.1; Path=/; Secure; HttpOnly"}


async def _hold(gate):
    gate.arrivals += 1
    while not gate.released:
        await asyncio.sleep(0.005)
