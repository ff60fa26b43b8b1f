"""Where a block goes in a request."""

from itertools import takewhile

from relay_addon.journal import Unreadable
from relay_addon.protocols.body import Body, decoded, entries, raw
from relay_addon.protocols.documents import text

_OPEN, _CLOSE = "<context_handoff>\n<transfer_reason>", "</context_handoff>"


def place(body: Body, block: str, *, in_history: bool = False) -> Body:
    """The request with this block and no other.

    `in_history` says that an earlier request of the chain had it. The provider then still holds
    the block as an item, but `instructions` are not inherited from one request to the next.
    """
    if not body.items and not body.is_partial:
        raise Unreadable("it has no input")
    instructions = "" if body.is_chat else body.text("instructions")
    if instructions:
        own, found, rest = instructions.rpartition(f"\n\n{_OPEN}")
        if _is_block(found.lstrip() + rest) and own:
            instructions = own
        return body.with_field("instructions", f"{instructions}\n\n{block}")
    if in_history:
        return body
    items = body.items
    count = sum(1 for _ in takewhile(_is_system, decoded(items)))
    leading = [
        item
        for item in items[:count]
        if not any(_is_block(entry.text) for entry in entries([item]))
    ]
    if body.is_chat:
        system = raw({"role": "system", "content": block})
        return body.with_items([system, *leading, *items[count:]])
    content = [{"type": "input_text", "text": block}]
    developer = raw({"type": "message", "role": "developer", "content": content})
    return body.with_items([*leading, developer, *items[count:]])


def _is_block(text: str) -> bool:
    """One that another relay has added. A prompt that only speaks of blocks must stay."""
    return text.startswith(_OPEN) and text.partition(_CLOSE)[1:] == (_CLOSE, "")


def _is_system(item: object) -> bool:
    return text(item, "role") in ("developer", "system") or text(item, "type") == "additional_tools"
