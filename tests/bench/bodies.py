"""Histories of a given size, generated or rebuilt from rollouts, and Codex's requests for them."""

import base64
import functools
import itertools
import json
import random
import re
import sysconfig
import uuid
from pathlib import Path

import msgspec

MODEL = "gpt-5.5"
SIZES = {"20 KB": 20_000, "400 KB": 400_000, "4 MB": 4_000_000}


def message(role, text):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}


def generated_items():
    """An endless coding session. It reads the standard library, so it compresses like code."""
    chance = random.Random(0)
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    source = "".join(file.read_text(errors="replace") for file in files)
    offset = 0
    for step in itertools.count():
        path, call_id = f"src/part_{step}.py", f"call_{step:024}"
        if step % 12 == 0:
            yield message("user", f"Task {step // 12}: find out why {path} fails, and fix it.")
        opaque = base64.urlsafe_b64encode(chance.randbytes(600)).decode()
        yield {"type": "reasoning", "summary": [], "encrypted_content": "gAAAAA" + opaque}
        length = chance.randrange(500, 6000)
        text = source[offset : offset + length]
        offset = (offset + length) % len(source)
        if step % 4 == 3:
            lines = "".join(f"+{line}\n" for line in text[:1500].splitlines())
            patch = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch"
            call = {"type": "custom_tool_call", "name": "apply_patch", "input": patch}
            output = f"Success. Updated the following files:\nA {path}\n"
        else:
            failed = step % 4 == 2
            arguments = json.dumps({"cmd": f"pytest {path}" if failed else f"cat {path}"})
            call = {"type": "function_call", "name": "exec_command", "arguments": arguments}
            output = f"Wall time: 0.1 seconds\nProcess exited with code {failed:d}\nOutput:\n{text}"
        yield {**call, "call_id": call_id}
        yield {"type": call["type"] + "_output", "call_id": call_id, "output": output}
        if step % 12 == 11:
            yield message("assistant", f"Fixed {path}. Its tests pass — déjà vu, 完了.")


def rollout_items(folder):
    """The items of the folder's rollouts, end to end and over again, each call with its own id."""
    records = [
        json.loads(line)
        for file in sorted(folder.rglob("*.jsonl"))
        for line in file.read_bytes().splitlines()
    ]
    items = [record["payload"] for record in records if record.get("type") == "response_item"]
    if not items:
        raise SystemExit(f"{folder} holds no Codex rollouts (*.jsonl with response items).")
    for lap in itertools.count():
        yield from renamed(items, lap)


def renamed(items, suffix):
    return [{**i, "call_id": f"{i['call_id']}{suffix}"} if "call_id" in i else i for i in items]


@functools.cache
def history(size, rollouts=None):
    """About `size` bytes of items, in which every call has its result."""
    items = [message("developer", "You are a coding agent. Keep your changes small.")]
    total = 0
    for item in rollout_items(rollouts) if rollouts else generated_items():
        length = len(msgspec.json.encode(item))
        if total + length <= size:
            items.append(item)
            total += length
        elif total > 0.9 * size:
            break
    ids = [
        (item["call_id"], item["type"].endswith("_output")) for item in items if "call_id" in item
    ]
    paired = {id for id, result in ids if result} & {id for id, result in ids if not result}
    return [item for item in items if "call_id" not in item or item["call_id"] in paired]


def prompt(tag):
    """The user's message that ends a request. Its tag tells the backend's side which it is."""
    return message("user", f"Go on with the next step. [turn {tag}]")


def tag_of(item):
    match = re.search(r"\[turn (\w+)\]", json.dumps(item))
    return match and match[1]


def turn_metadata(thread, kind):
    return json.dumps(
        {
            "session_id": thread,
            "thread_id": thread,
            "turn_id": str(uuid.uuid4()),
            "window_id": f"{thread}:0",
            "request_kind": kind,
            "history_initialization": "new",
            "thread_source": "user",
            "model": MODEL,
        },
        separators=(",", ":"),
    )


def headers(thread):
    return {
        "user-agent": "codex_exec/0.182.0",
        "originator": "codex_exec",
        "version": "0.182.0",
        "session-id": thread,
        "thread-id": thread,
        "x-client-request-id": thread,
        "x-codex-window-id": f"{thread}:0",
        "x-codex-turn-metadata": turn_metadata(thread, "turn"),
    }


def request(thread, items, model=MODEL, frame=False, previous=None):
    """A request's bytes, with Codex's order of keys. A frame without items is a prewarm."""
    return msgspec.json.encode(
        {
            **({"type": "response.create"} if frame else {}),
            "model": model,
            "stream": True,
            **({"previous_response_id": previous} if previous else {}),
            "input": items,
            "tool_choice": "auto",
            "parallel_tool_calls": False,
            "reasoning": {"effort": "low"},
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": thread,
            **({} if items else {"generate": False}),
            "client_metadata": {
                "session_id": thread,
                "thread_id": thread,
                "x-codex-window-id": f"{thread}:0",
                "x-codex-turn-metadata": turn_metadata(thread, "turn" if items else "prewarm"),
            },
        }
    )
