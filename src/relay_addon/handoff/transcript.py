"""A conversation in the one shape that the ledger and the summary read, whatever the protocol."""

import re
from typing import Literal, NamedTuple

type Kind = Literal["request", "context", "system", "answer", "call", "result", "compaction"]

LEADING = "leading"
"""The `call_id` of a compaction that stands ahead of the messages it kept, as opencode's does."""

_BASE64 = r"(?:[A-Za-z0-9+/=]++|\\+/|%[23][BbFfDd]|(?:\\++n|\r?\n)(?=[A-Za-z0-9+/]{40}))"
_DATA_URL = re.compile(
    rf"data:(?:[\w.+=;\\/-]{{0,100}};base64,{_BASE64}++|image/[\w.+=;-]{{1,100}}+,[^\s\"')]++)"
)
# How PNG, JPEG, GIF and WebP files start in base64, as MCP tools return them.
_BARE_IMAGE = re.compile(rf"(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR)[A-Za-z0-9+/]{{12}}{_BASE64}*+")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Entry(NamedTuple):
    """One step of a conversation. Images and encrypted content never enter it.

    `request` is what the user typed (or a subagent's task), `context` what the client added in
    the user's name, `system` a system or developer message, and `answer` the model's message.
    A `call` has the tool's `name`, with its arguments or script as `text`; its `result` shares
    its `call_id`. A `compaction` marks where the history was replaced; it has no text, and its
    `call_id` tells it from other compactions.
    """

    kind: Kind
    text: str = ""
    name: str = ""
    call_id: str = ""


def plain(text: str) -> str:
    """Leaves out inline images, and the lone surrogates that JSON allows but UTF-8 does not."""
    text = _BARE_IMAGE.sub("[image]", _DATA_URL.sub("[data]", text))
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
