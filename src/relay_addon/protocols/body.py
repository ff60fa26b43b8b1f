"""A request, split just far enough to change it: what is not changed keeps its very bytes."""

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

_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_ITEMS = msgspec.json.Decoder(list[Raw] | str | None)
_ANY = msgspec.json.Decoder()
_ESCAPE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)


def decode[T](decoder: msgspec.json.Decoder[T], data: bytes | Raw) -> T:
    try:
        return decoder.decode(data)
    except RecursionError:
        raise Unreadable("its JSON is nested too deeply") from None
    except UnicodeDecodeError:
        raise Unreadable("its text is not UTF-8") from None
    except ValueError as error:
        raise Unreadable(f"its body is not a model request in JSON ({error})") from None


def raw(value: object) -> Raw:
    return Raw(msgspec.json.encode(value))


@dataclass(frozen=True)
class Body:
    fields: Mapping[str, Raw | list[Raw]]
    """Each as its JSON text, but a history that is a list is split into its items."""

    @classmethod
    def parse(cls, data: bytes) -> Self:
        try:
            fields = decode(_FIELDS, data)
        except Unreadable:
            # JavaScript clients cut text in the middle of an emoji and send the half that is left.
            fields = decode(_FIELDS, _ESCAPE.sub(lambda match: match[1] or rb"\ufffd", data))
        key = "messages" if "messages" in fields else "input"
        items = decode(_ITEMS, fields[key]) if key in fields else None
        return cls({**fields, key: items} if isinstance(items, list) else fields)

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
