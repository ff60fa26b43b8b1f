"""A request, split just far enough to change it: what is not changed keeps its very bytes."""

import codecs
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec
from msgspec import Raw

from relay_addon.handoff.transcript import Entry
from relay_addon.journal import Unreadable
from relay_addon.protocols.documents import load, text
from relay_addon.protocols.entries import read_entries

TURN_STATE = "x-codex-turn-state"
TURN_METADATA = "x-codex-turn-metadata"

MAX_ITEMS = 200_000
MAX_VALUES = 4_000_000
"""A decoded value takes some thirty times the two bytes that it can be written in."""

_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_ITEMS = msgspec.json.Decoder(list[Raw] | str | None)
_ANY = msgspec.json.Decoder()
_HALF_PAIR = re.compile(rb"\\u(?i:d[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\u)d[c-f]..)")
_MAX_HALF_PAIRS = 10_000
_STEP = 2**16


def decode[T](decoder: msgspec.json.Decoder[T], data: bytes | Raw) -> T:
    try:
        return decoder.decode(data)
    except RecursionError:
        raise Unreadable("its JSON is nested too deeply") from None
    except ValueError as error:
        raise Unreadable(f"its body is not a model request in JSON ({error})") from None


def _check_text(data: bytes) -> None:
    """What the JSON decoder does not check, in the parts that it skips over."""
    if len(data) > 2 * MAX_VALUES and sum(map(data.count, b",[{")) > MAX_VALUES:
        raise Unreadable(f"its JSON has more than the relay's limit of {MAX_VALUES:,} values")
    if data.isascii():
        return
    # In steps, since one emoji makes Python spend four bytes on every character of a text.
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), _STEP):
            decoder.decode(data[start : start + _STEP], final=start + _STEP >= len(data))
    except UnicodeDecodeError:
        raise Unreadable("its text is not UTF-8") from None


def _without_half_pairs(data: bytes) -> bytes:
    """JavaScript clients cut text in the middle of an emoji and send the half that is left."""
    # No UTF-8 text has this byte, so it can stand for an escaped backslash meanwhile.
    hidden = data.replace(b"\\\\", b"\xff")
    return _HALF_PAIR.sub(rb"\\ufffd", hidden, _MAX_HALF_PAIRS).replace(b"\xff", b"\\\\")


def raw(value: object) -> Raw:
    return Raw(msgspec.json.encode(value))


@dataclass(frozen=True)
class Body:
    fields: Mapping[str, Raw | list[Raw]]
    """Each as its JSON text, but a history that is a list is split into its items."""

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Raises `Unreadable` for all that is not a request, so that no such thing is edited."""
        _check_text(data)
        try:
            fields = decode(_FIELDS, data)
        except Unreadable:
            fields = decode(_FIELDS, _without_half_pairs(data))
        key = "messages" if "messages" in fields else "input"
        items = decode(_ITEMS, fields[key]) if key in fields else None
        if key == "messages" and not isinstance(items, list):
            raise Unreadable("its messages are not a list")
        if "instructions" in fields and memoryview(fields["instructions"])[0] not in b'"n':
            raise Unreadable("its instructions are not text")
        if not isinstance(items, list):
            return cls(fields)
        if len(items) > MAX_ITEMS:
            raise Unreadable(f"its history is longer than the relay's limit of {MAX_ITEMS:,} items")
        if any(memoryview(item)[0] not in b"{" for item in items):
            raise Unreadable("its history has an item that is not an object")
        return cls({**fields, key: items})

    def encode(self) -> bytes:
        return msgspec.json.encode(self.fields)

    def get(self, name: str) -> Any:
        value = self.fields.get(name)
        return load(value) if isinstance(value, Raw) else None

    def text(self, name: str) -> str:
        return text(self.get(name))

    def with_field(self, name: str, value: object) -> Self:
        return type(self)({**self.fields, name: raw(value)})

    def without(self, *names: str) -> Self:
        return type(self)({key: value for key, value in self.fields.items() if key not in names})

    @property
    def is_chat(self) -> bool:
        return "messages" in self.fields

    @property
    def is_partial(self) -> bool:
        """Whether the start of the history is not here, but only with the provider."""
        return bool(self.get("previous_response_id") or self.get("conversation"))

    @property
    def items(self) -> list[Raw]:
        items = self.fields.get("messages" if self.is_chat else "input")
        if isinstance(items, list):
            return items
        prompt = self.text("input")
        return [raw({"role": "user", "content": prompt})] if prompt else []

    def with_items(self, items: list[Raw]) -> Self:
        return type(self)({**self.fields, "messages" if self.is_chat else "input": items})

    def entries(self) -> list[Entry]:
        instructions = self.text("instructions")
        return [*([Entry("system", instructions)] if instructions else []), *entries(self.items)]


def decoded(items: Sequence[Raw]) -> Iterator[Any]:
    """One at a time, so that other threads get their turn in between."""
    return (decode(_ANY, item) for item in items)


def entries(items: Sequence[Raw]) -> list[Entry]:
    return read_entries(decoded(items))
