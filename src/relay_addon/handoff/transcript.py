"""A conversation in the one shape that the ledger and the summary read, whatever the protocol."""

from typing import Literal, NamedTuple

type Kind = Literal["request", "context", "system", "answer", "call", "result", "compaction"]


class Entry(NamedTuple):
    """One step of a conversation. Images and encrypted content never enter it.

    `request` is what the user typed (or a subagent's task), `context` what the client added in
    the user's name, `system` a system or developer message, and `answer` the model's message.
    A `call` has the tool's `name`, with its arguments or script as `text`; its `result` shares
    its `call_id`. A `compaction` marks where the history was replaced, and has no text.
    """

    kind: Kind
    text: str = ""
    name: str = ""
    call_id: str = ""
