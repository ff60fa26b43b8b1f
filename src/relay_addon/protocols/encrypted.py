"""The items of a history that only the account that made them is sure to be able to read."""

import hashlib
import re
from collections.abc import Collection, Iterator
from typing import Any

from msgspec import Raw

from relay_addon.protocols.body import Body, decoded, raw
from relay_addon.protocols.documents import listed, text

PART = "encrypted_content"
"""The type of an encrypted part of a message or of a tool's output."""

_MARK = re.compile(rb'"encrypted_content"')
_PART_LISTS = ("content", "output")


def digest(value: str) -> str:
    return hashlib.blake2b(value.encode(errors="replace"), digest_size=8).hexdigest()


def _digest_of(item: object) -> str:
    content = text(item, "encrypted_content")
    return content and digest(content)


def _marked(body: Body) -> Iterator[tuple[int, Any]]:
    items = body.items
    indexes = [index for index, item in enumerate(items) if _MARK.search(item)]
    return zip(indexes, decoded([items[index] for index in indexes]), strict=True)


def encrypted_items(body: Body) -> dict[str, str]:
    """The type of each encrypted item or part, by the digest of its content."""
    return {
        found: text(piece, "type")[:40]
        for _, item in _marked(body)
        for piece in (item, *(part for key in _PART_LISTS for part in listed(item, key)))
        if (found := _digest_of(piece))
    }


def compaction_items(body: Body) -> list[object]:
    return [item for _, item in _marked(body) if is_compaction(item)]


def is_compaction(item: object) -> bool:
    return text(item, "type") in ("compaction", "compaction_summary", "context_compaction")


def without_encrypted(body: Body, digests: Collection[str]) -> Body:
    """Items go whole. An encrypted part goes alone, since its item may answer a tool call."""
    changed: dict[int, Raw | None] = {}
    for index, item in _marked(body) if digests else ():
        if _digest_of(item) in digests:
            changed[index] = None
            continue
        for key in _PART_LISTS:
            parts = listed(item, key)
            kept = [part for part in parts if _digest_of(part) not in digests]
            if len(kept) < len(parts):
                item[key] = kept or [{"type": "input_text", "text": "[encrypted content removed]"}]
                changed[index] = raw(item)
    if not changed:
        return body
    items = (changed.get(index, item) for index, item in enumerate(body.items))
    return body.with_items([item for item in items if item is not None])
