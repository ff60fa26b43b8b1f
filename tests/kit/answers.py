"""What a test can tell the backend to answer: a model's reply, a gate or a fault."""

import json
from dataclasses import dataclass, field

from .waiting import wait_until


class Gate:
    """Holds an answer until `release()`; one that is never released is a hang.

    Given to a reply with `before`, it holds the stream ahead of the first event of that type.
    Given alone, it holds the usual answer before its first byte.
    """

    def __init__(self, before=None):
        self.before, self.arrivals, self.released = before, 0, False

    def wait(self, arrivals=1):
        wait_until(lambda: self.arrivals >= arrivals, f"{arrivals} request(s) at the gate")

    def release(self):
        self.released = True


@dataclass
class Reply:
    """One response of the model.

    call: a tool's name and argument, sent in the tool style that the request uses.
    items: further output items, sent as they are.
    deltas, pace: the text comes in that many pieces, that many seconds apart.
    tokens: the usage reported; 260,000 makes Codex compact.
    used: the account's quota from this response on.
    drop: cut the connection ahead of the first event of this type, such as "response.completed".
    then: an event that follows the end of the response.
    """

    text: str | None = None
    call: tuple | None = None
    items: tuple = ()
    reasoning: bool = True
    deltas: int = 2
    pace: float = 0
    tokens: int = 1010
    used: float | None = None
    gate: Gate | None = None
    drop: str | None = None
    then: dict | None = None


def say(text="Done.", **how):
    return Reply(text, **how)


def shell(command, **how):
    return Reply(call=("exec_command", {"cmd": command}), **how)


def patch(path, content="pass", **how):
    """Add a file."""
    lines = "".join(f"+{line}\n" for line in content.splitlines())
    text = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch"
    return Reply(call=("apply_patch", text), **how)


def plan(steps, **how):
    """`steps` maps each step to "completed", "in_progress" or "pending"."""
    listed = [{"step": step, "status": status} for step, status in steps.items()]
    return Reply(call=("update_plan", {"plan": listed}), **how)


def summary(text="The work so far.", **how):
    fields = {
        "summary": text,
        "taskProgress": "Half done.",
        "keyDecisions": ["Keep it small."],
        "activeEntities": ["parser.py"],
    }
    return Reply(json.dumps(fields), **how)


@dataclass
class Status(Exception):
    """An HTTP status with a JSON body; on a socket, an error frame."""

    status: int
    body: dict = field(default_factory=lambda: {"error": {"message": "Something went wrong."}})
    headers: dict = field(default_factory=dict)
    outcome: str = "fault"


@dataclass
class Garbage:
    """Status 200 with these bytes; on a socket, one binary frame."""

    data: bytes = b"\xff\xfe<html>not what was asked for"


@dataclass
class Endless:
    """Status 200 and this chunk again and again, until the caller hangs up."""

    chunk: bytes = b'data: {"type":"response.output_text.delta","delta":"and on "}\n\n' * 100
    pace: float = 0.001
