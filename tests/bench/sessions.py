"""A conversation through a target, and the checks on what came of its turns."""

import asyncio
import json
import uuid
from dataclasses import dataclass

from tests.bench import bodies
from tests.bench.connections import TRANSPORTS, Broken, Reply
from tests.bench.provider import ANSWER, SUMMARY
from tests.kit.rules import decode, zstd


@dataclass
class Turn:
    session: Session
    items: list
    body: bytes
    packed: bytes
    reply: Reply | None = None


class Session:
    def __init__(self, target, case, account, thread=None):
        self.target, self.case, self.account = target, case, account
        self.thread, self.previous = thread or str(uuid.uuid4()), None
        self.history = bodies.history(bodies.SIZES[case.size], case.rollouts)
        self.has_history = False

    async def open(self):
        case, target = self.case, self.target
        headers = bodies.headers(self.thread) | target.credentials(self.account)
        if not case.on_socket:
            headers |= {"accept": "text/event-stream", "content-type": "application/json"}
        if case.zstd:
            headers["content-encoding"] = "zstd"
        self.connection = TRANSPORTS[case.transport](target.url, headers)
        await self.connection.open(
            target.combo if case.state == "combo" else target.proxy, target.ca
        )
        if case.on_socket:
            await self.send(self._pack([]))
        return self

    def close(self):
        self.connection.close()

    def prepare(self, short=False):
        """The next request. On a socket it names the latest response, and must wait for it."""
        earlier = self.history[:1] if short else self.history
        if self.case.on_socket:
            earlier, self.has_history = [] if self.has_history else self.history, True
        return self._pack([*earlier, bodies.prompt(uuid.uuid4().hex)])

    def _pack(self, items):
        case = self.case
        body = bodies.request(self.thread, items, self.target.model, case.on_socket, self.previous)
        body = zstd.compress(body) if case.zstd else body
        return Turn(self, items, body, self.connection.pack(body))

    async def send(self, turn):
        turn.reply = Reply()
        async with asyncio.timeout(120):
            await self.connection.exchange(turn.packed, turn.reply)
        if self.case.on_socket:
            self.previous = json.loads(turn.reply.pieces[-1])["response"]["id"]
        return turn

    async def play(self, turns):
        """Sends prepared turns, and for each None one that is made on the spot."""
        return [await self.send(turn or self.prepare()) for turn in turns]


def substance(items):
    """What the user typed and the tools printed, which even a peer that rewrites must keep."""
    return [
        item["output"] if "output" in item else item["content"]
        for item in items
        if "output" in item or item.get("role") == "user"
    ]


def check_reply(turn):
    events = turn.session.connection.events(turn.reply)
    text = "".join(e["delta"] for e in events if e.get("type") == "response.output_text.delta")
    if text != ANSWER or events[-1].get("type") != "response.completed":
        raise Broken(f"the reply was changed or cut short; it ends in {events[-1:]}")


def check(turns, requests, state="calm"):
    """Each turn reached the backend once and intact, in that state. Returns their blocks."""
    requests = [request for request in requests if request.kind == "turn"]
    if len(requests) != len(turns):
        raise Broken(f"{len(turns)} turns were sent and {len(requests)} arrived")
    unchanged = {request.raw: request for request in requests}
    changed = {}
    for raw in unchanged.keys() - {turn.body for turn in turns}:
        request = unchanged[raw]
        request.body = decode(request)
        request.input = request.body["input"]
        changed[bodies.tag_of(request.input[-1])] = request
    blocks = []
    for turn in turns:
        check_reply(turn)
        request = unchanged.get(turn.body) or changed.get(bodies.tag_of(turn.items[-1]))
        if not request:
            raise Broken("a turn's last message did not arrive")
        check_request(turn, request, state)
        blocks.append(request.blocks)
    return blocks


def check_request(turn, request, state):
    session, same = turn.session, request.raw == turn.body
    if not session.target.exact:
        if not same and substance(request.input) != substance(turn.items):
            raise Broken("messages or tool output were lost on the way")
        return
    account = session.target.enrolled if state == "combo" else session.account
    if request.account.name != account.name:
        raise Broken(f"account {request.account.name} served a turn that was {account.name}'s")
    # A socket's later frames build on the response that had the block.
    if state == "switch" or (state == "kept block" and not session.case.on_socket):
        if len(request.blocks) != 1 or SUMMARY not in request.blocks[0]:
            raise Broken(f"wanted one block with the summary, and got {request.blocks!r:.300}")
        rest = [i for i in request.input if "<context_handoff>" not in str(i.get("content"))]
        if rest != turn.items:
            raise Broken("the history around the block was changed")
    elif not same:
        raise Broken("the request did not arrive byte for byte")
