"""What the backend remembers of a request."""

import json
import re
from dataclasses import dataclass, field

from .accounts import Account

BLOCK = re.compile(r"<context_handoff>.*?</context_handoff>", re.DOTALL)


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from strings(child)


@dataclass(eq=False)
class Request:
    """One HTTP request, or one frame of a socket, which has the upgrade's headers.

    kind: turn, prewarm, compaction, summary, upgrade, usage, refresh or other.
    transport: ws or http; `http_version` is "1.1" or "2".
    connection: the same number for requests that shared a connection.
    outcome: pending, completed, limit, throttled, unauthorized, invalid, encrypted (an item was
        rejected), lost (unknown previous response), fault, dropped (by us) or aborted (by them).
    raw: the bytes as they arrived; `body` is what they decode to.
    input: all that the model sees, with a socket's chain resolved; or the chat's messages.
    foreign: the cookies and turn state in it that belong to another account.
    """

    kind: str
    account: Account | None
    method: str
    host: str
    path: str
    transport: str
    http_version: str
    connection: int
    outcome: str = "pending"
    status: int | None = None
    error: dict | None = None
    foreign: list = field(default_factory=list)
    headers: dict = field(default_factory=dict, repr=False)
    raw: bytes = field(default=b"", repr=False)
    body: dict = field(default_factory=dict, repr=False)
    input: list = field(default_factory=list, repr=False)
    output: list = field(default_factory=list, repr=False)

    @property
    def text(self):
        """Every string that the model sees."""
        return "\n".join(strings([self.body.get("instructions"), self.input]))

    @property
    def blocks(self):
        return BLOCK.findall(self.text)

    @property
    def thread_id(self):
        return self.headers.get("thread-id")

    @property
    def client_metadata(self):
        return self.body.get("client_metadata") or {}

    @property
    def turn_metadata(self):
        return json.loads(self.client_metadata.get("x-codex-turn-metadata", "{}"))

    @property
    def encrypted(self):
        return [item for item in self.input if item.get("encrypted_content")]

    @property
    def from_relay(self):
        return self.headers.get("user-agent", "").startswith("context-relay/")

    @property
    def is_chat(self):
        return self.path.endswith("/chat/completions")

    @property
    def on_chatgpt(self):
        return self.path.startswith("/backend-api/")

    def items(self, kind):
        return [item for item in self.input if item.get("type", "message") == kind]
