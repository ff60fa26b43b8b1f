"""Reads the items of a Responses or Chat Completions history into entries."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from relay_addon.handoff.transcript import LEADING, Entry, plain
from relay_addon.protocols.wrappers import split_editor_context, split_wrappers

type Item = dict[str, Any]

_TEXT_PARTS = ("input_text", "output_text", "text", None)
_IMAGE_PARTS = ("input_image", "image_url")
_IMAGE_TAG = re.compile(r"<(?:image|audio)(?: name=[^<>]*+)?>|</(?:image|audio)>")
_LOCAL_SUMMARY = "Another language model started to solve this problem and produced a summary"
_OPENCODE_COMPACTION = "What did we do so far?"
_OPENCODE_ATTACHMENT = "Called the Read tool with the following input:"
_GOAL = re.compile(r'<codex_internal_context source="user_goal">\s*+(User set the goal: .*+)')


def read_entries(items: Iterable[object]) -> list[Entry]:
    """Reads decoded `input`, `output` or `messages`. What it cannot read, it skips."""
    entries: list[Entry] = []
    asked = False
    for item in items:
        if not isinstance(item, dict):
            continue
        for entry in _read_item(item):
            # opencode starts a compacted history with this question, and its summary answers it.
            if not asked and entry == Entry("request", _OPENCODE_COMPACTION):
                entry = Entry("compaction", call_id=LEADING)
            asked = asked or entry.kind == "request"
            entries.append(entry)
    return entries


def _read_item(item: Item) -> Iterator[Entry]:
    call_id = _string(item.get("call_id")) or _string(item.get("id"))
    match item.get("type"):
        case "message" | None:
            yield from _read_message(item)
        case "agent_message":
            text = _text(item.get("content"))
            yield Entry("request" if text.startswith("Message Type: NEW_TASK") else "context", text)
        case "function_call" | "custom_tool_call":
            yield _call(item, call_id)
        case "local_shell_call" | "shell_call":
            yield Entry("call", _arguments(item.get("action")), "shell", call_id)
        case "function_call_output" | "custom_tool_call_output" | "local_shell_call_output":
            yield Entry("result", _text(item.get("output")), call_id=call_id)
        case "shell_call_output":
            yield Entry("result", _arguments(item.get("output")), call_id=call_id)
        case "compaction" | "compaction_summary" | "context_compaction":
            yield _compaction(_string(item.get("encrypted_content")) + call_id)


def _read_message(item: Item) -> Iterator[Entry]:
    match item.get("role"):
        case "user":
            yield from _read_user_message(item)
        case "system" | "developer" if text := _text(item.get("content")):
            yield Entry("system", text)
        case "tool" | "function":
            call_id = _string(item.get("tool_call_id"))
            yield Entry("result", _text(item.get("content")), call_id=call_id)
        case "assistant":
            if (text := _text(item.get("content"))).strip():
                yield Entry("answer", text)
            for call in _list(item.get("tool_calls")):
                match call:
                    case {"function": dict(tool), **rest} | {"custom": dict(tool), **rest}:
                        yield _call(tool, _string(rest.get("id")))


def _read_user_message(item: Item) -> Iterator[Entry]:
    parts = _parts(item.get("content"))
    added, typed = [], []
    previous = ""
    for part, origin in zip(parts, _origins(item, len(parts)), strict=True):
        text = _part_text(part)
        if text.startswith(_LOCAL_SUMMARY) and origin != "user.text":
            yield _compaction(text)
            context, request = text, ""
        elif _IMAGE_TAG.fullmatch(text):
            continue
        elif previous.startswith(_OPENCODE_ATTACHMENT):
            context, request = text, ""
        else:
            context, request = _split(text, origin)
        added.append(context)
        typed.append(request)
        previous = context
    if context := "\n".join(filter(None, added)).strip():
        yield Entry("context", context)
    if request := "\n".join(filter(None, typed)).strip():
        yield Entry("request", request)
    elif not context and any(isinstance(p, dict) and p.get("type") in _IMAGE_PARTS for p in parts):
        yield Entry("request", "[image]")


def _split(text: str, origin: str) -> tuple[str, str]:
    if goal := _GOAL.match(text):
        return "", goal[1]
    if origin == "user.text":
        return split_editor_context(text)
    if origin in ("", "unknown") or origin.startswith("user."):
        return split_wrappers(text)
    return text, ""


def _origins(item: Item, count: int) -> list[str]:
    """Recent Codex releases say where each part of a message came from."""
    match item.get("internal_chat_message_metadata_passthrough"):
        case {"content_item_kinds": list(kinds)} if len(kinds) == count:
            return [_string(kind) for kind in kinds]
    return [""] * count


def _call(tool: Item, call_id: str) -> Entry:
    text = _arguments(tool.get("arguments", tool.get("input")))
    return Entry("call", text, _string(tool.get("name")), call_id)


def _compaction(content: str) -> Entry:
    return Entry("compaction", call_id=hashlib.sha256(content.encode()).hexdigest()[:16])


def _arguments(value: object) -> str:
    if not isinstance(value, dict | list):
        return _string(value)
    try:
        return plain(json.dumps(value, ensure_ascii=False))
    except RecursionError, TypeError, ValueError:
        return ""


def _text(content: object) -> str:
    return "\n".join(filter(None, map(_part_text, _parts(content))))


def _parts(content: object) -> list[object]:
    return [content] if isinstance(content, str | dict) else _list(content)


def _part_text(part: object) -> str:
    if isinstance(part, dict):
        return _string(part.get("text")) if part.get("type") in _TEXT_PARTS else ""
    return _string(part)


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _string(value: object) -> str:
    return plain(value) if isinstance(value, str) else ""
