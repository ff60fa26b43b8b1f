"""A model's reply, read as it passes: its events, and the items that they add up to."""

import re
from typing import Any

from relay_addon.journal import Unreadable
from relay_addon.protocols.documents import dig, listed, number, text
from relay_addon.protocols.encoding import MAX_BODY

DELTA = rb'\{"type": ?"response\.[a-z_.]+\.delta"'
"""How the many events begin that the relay has no need to read."""

_ALL_DATA = re.compile(rb"\ndata: ?+([^\r\n]+)")
_DATA_BUT_DELTAS = re.compile(rb"\ndata: ?+(?!%b)([^\r\n]+)" % DELTA)


class Events:
    """Cuts a response body into JSON texts: the events of a stream, or one whole document.

    The SSE libraries want to pull from a response with a Content-Type. Here the bytes are pushed,
    and the provider often sends none.
    """

    def __init__(self, *, deltas: bool = False) -> None:
        self._data = _ALL_DATA if deltas else _DATA_BUT_DELTAS
        self._rest = bytearray(b"\n")
        self._is_document: bool | None = None

    def read_all(self, body: bytes) -> list[bytes]:
        return [*(self.feed(body) if body else ()), *self.feed(b"")]

    def feed(self, chunk: bytes) -> list[bytes]:
        """An empty chunk ends the body."""
        rest = self._rest
        if self._is_document is None and chunk.strip():
            self._is_document = chunk.lstrip().startswith(b"{")
        start = len(rest)
        rest += chunk
        if len(rest) > MAX_BODY:
            rest.clear()
            raise Unreadable("its reply holds an event larger than the relay's limit")
        if self._is_document:
            return [] if chunk else [bytes(rest)]
        end = rest.rfind(b"\n", start) if chunk else len(rest)
        if end < 0:
            return []
        found = self._data.findall(rest, 0, end)
        del rest[:end]
        return found


class Reply:
    def __init__(self) -> None:
        self.id = ""
        self.completed = False
        self.is_cut_short = False
        self.items: list[Any] = []
        """Those that are finished."""
        self._text: list[str] = []
        self._calls: list[object] = []

    def take(self, event: object) -> None:
        kind = text(event, "type")
        if kind == "response.output_item.done":
            self.items.append(dig(event, "item"))
        elif kind in ("response.completed", "response.incomplete", "response.done"):
            self.is_cut_short = kind == "response.incomplete"
            self._complete(dig(event, "response"))
        elif not kind and dig(event, "output") is not None:
            self._complete(event)
        elif choices := listed(event, "choices"):
            self._take_choice(choices[0])

    def _complete(self, response: object) -> None:
        self.id = text(response, "id")
        self.items = self.items or listed(response, "output")
        self.completed = True

    def _take_choice(self, choice: object) -> None:
        if self.completed or number(choice, "index"):
            return
        if message := dig(choice, "message"):
            self.items, self.completed = [message], True
            return
        self._text.append(text(choice, "delta", "content"))
        # A call's first piece has its id and name, which is enough to recognise it later.
        self._calls += [call for call in listed(choice, "delta", "tool_calls") if text(call, "id")]
        if dig(choice, "finish_reason"):
            content = "".join(self._text)
            message = {"role": "assistant", "content": content, "tool_calls": self._calls}
            self.items, self.completed = [message], True
