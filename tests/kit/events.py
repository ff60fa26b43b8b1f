"""A reply as the wire has it: output items, stream events and Chat Completions."""

import json
import time
import zlib

from .accounts import new_id
from .rules import seal


def output_items(request, reply):
    def sealed(kind, prefix):
        item_id = new_id(prefix)
        return {"type": kind, "id": item_id, "encrypted_content": seal(request.account, item_id)}

    if request.kind == "compaction":
        return [sealed("compaction", "cmp")]
    items = []
    # With the body unread, as in a benchmark, it is taken to be Codex's.
    wanted = not request.body or "reasoning.encrypted_content" in request.body.get("include", ())
    if reply.reasoning and wanted:
        items.append(sealed("reasoning", "rs") | {"summary": []})
    if reply.text is not None:
        items.append(message(reply.text))
    if reply.call:
        items.append(_tool_call(*reply.call, direct="tools" in request.body))
    return [*items, *reply.items]


def message(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    done = {"id": new_id("msg"), "status": "completed"}
    return {"type": "message", "role": "assistant", "content": content, **done}


def _tool_call(name, argument, direct):
    if not direct:
        name, argument = "exec", f"text(await tools.{name}({json.dumps(argument)}));"
    call = {"call_id": new_id("call"), "name": name, "status": "completed"}
    if isinstance(argument, str):
        return {"type": "custom_tool_call", "id": new_id("ctc"), **call, "input": argument}
    return {"type": "function_call", "id": new_id("fc"), **call, "arguments": json.dumps(argument)}


def response(request, response_id, tokens):
    return {
        "id": response_id,
        "object": "response",
        "created_at": int(time.time()),
        "model": request.body.get("model", "unread"),
        "status": "completed",
        "output": [] if request.on_chatgpt else request.output,
        # Lets a benchmark, for which nothing is recorded, check that its bytes arrived intact.
        "metadata": {"request_crc32": str(zlib.crc32(request.raw))},
        "usage": {
            "input_tokens": tokens - 10,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": 10,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": tokens,
        },
    }


def pieces(text, count):
    return [text[len(text) * n // count : len(text) * (n + 1) // count] for n in range(count)]


def stream(final, items, deltas):
    """Every event but the last."""
    begun = final | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": begun}
    for index, item in enumerate(items):
        added = item | {"content": []} if item["type"] == "message" else item
        yield {"type": "response.output_item.added", "output_index": index, "item": added}
        if item["type"] == "message" and deltas:
            place = {"output_index": index, "item_id": item["id"], "content_index": 0}
            part = item["content"][0]
            yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
            for piece in pieces(part["text"], deltas):
                yield {"type": "response.output_text.delta", **place, "delta": piece}
            yield {"type": "response.output_text.done", **place, "text": part["text"]}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}


def chat(request, reply):
    """The completion, and the same as chunks."""
    head = {"id": new_id("chatcmpl"), "created": int(time.time()), "model": request.body["model"]}
    said, finish = {"role": "assistant", "content": reply.text}, "stop"
    deltas = [{"content": piece} for piece in pieces(reply.text or "", reply.deltas or 1)]
    if reply.call:
        function = {"name": reply.call[0], "arguments": json.dumps(reply.call[1])}
        call = {"id": new_id("call"), "type": "function", "function": function}
        said["tool_calls"], finish = [call], "tool_calls"
        deltas.append({"tool_calls": [{"index": 0, **call}]})

    def wrapped(kind, **choice):
        return head | {"object": kind, "choices": [{"index": 0, "finish_reason": None, **choice}]}

    chunks = [wrapped("chat.completion.chunk", delta=d) for d in [{"role": "assistant"}, *deltas]]
    chunks.append(wrapped("chat.completion.chunk", delta={}, finish_reason=finish))
    return wrapped("chat.completion", message=said, finish_reason=finish), chunks
