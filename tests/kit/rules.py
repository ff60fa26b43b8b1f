"""What the provider refuses. Each check raises the `Status` that the service is known to send."""

import json
import re
from compression import zstd

from .answers import Status

CHATGPT_FIELDS = {
    *("model", "input", "instructions", "stream", "store", "tools", "tool_choice", "include"),
    *("parallel_tool_calls", "reasoning", "text", "prompt_cache_key", "client_metadata"),
    *("service_tier", "stream_options"),
}
SOCKET_FIELDS = {"type", "generate", "previous_response_id"}
API_FIELDS = CHATGPT_FIELDS | {
    *("temperature", "top_p", "max_output_tokens", "metadata", "user", "truncation"),
    "previous_response_id",
}
CHAT_FIELDS = {
    *("model", "messages", "stream", "stream_options", "temperature", "top_p", "max_tokens"),
    *("max_completion_tokens", "tools", "tool_choice", "parallel_tool_calls", "response_format"),
    *("user", "store", "metadata", "seed", "stop", "n", "reasoning_effort", "prompt_cache_key"),
}
LITE = "x-openai-internal-codex-responses-lite"
LITE_ON_SOCKET = "ws_request_header_" + LITE.replace("-", "_")


def error(message, code=None, status=400, outcome="invalid", param=None):
    details = {"type": "invalid_request_error", "code": code, "param": param, "message": message}
    return Status(status, {"error": details}, outcome=outcome)


def require(request, condition, message):
    if not condition:
        plain = request.on_chatgpt and request.transport == "http"
        raise Status(400, {"detail": message}, outcome="invalid") if plain else error(message)


def check_credentials(request):
    account, headers = request.account, request.headers
    workspace = headers.get("chatgpt-account-id")
    if not account or account.is_key == request.on_chatgpt:
        code = "invalid_api_key"
    elif workspace != (account.workspace if request.on_chatgpt else None):
        code = "invalid_workspace"
    else:
        code = account.access_tokens[headers["authorization"].removeprefix("Bearer ")]
    if code:
        raise error("The credentials are not valid here.", code, 401, "unauthorized")


def decode(request):
    data = request.raw
    if request.transport == "http":
        length = request.headers.get("content-length", str(len(data)))
        require(request, length == str(len(data)), "Content-Length does not match the body")
        encoding = request.headers.get("content-encoding", "identity")
        known = ("identity", "zstd") if request.on_chatgpt else ("identity",)
        require(request, encoding in known, f"Unsupported Content-Encoding: {encoding}")
    else:
        encoding = "identity"
    try:
        body = json.loads((zstd.decompress(data) if encoding == "zstd" else data).decode())
    except ValueError, RecursionError, zstd.ZstdError:
        body = None
    require(request, isinstance(body, dict), "The body is not a JSON object")
    return body


def check_fields(request):
    body, on_socket = request.body, request.transport == "ws"
    allowed = CHAT_FIELDS if request.is_chat else API_FIELDS
    allowed = CHATGPT_FIELDS if request.on_chatgpt else allowed
    for name in body:
        known = name in allowed or (on_socket and name in SOCKET_FIELDS)
        require(request, known, f"Unsupported parameter: {name}")
    require(request, not on_socket or body.get("type") == "response.create", "Unknown frame type")
    require(request, isinstance(body.get("model"), str), "Model is required")
    require(request, isinstance(request.client_metadata, dict), "Invalid client_metadata")
    if request.account and body["model"] in request.account.refused_models:
        message = "model is not supported when using Codex with a ChatGPT account."
        require(request, not request.on_chatgpt, f"The '{body['model']}' {message}")
        raise error(f"The model `{body['model']}` does not exist.", "model_not_found", 404)
    if request.on_chatgpt:
        require(request, body.get("stream") is True, "Stream must be set to true")
        require(request, body.get("store") is False, "Store must be set to false")
        require(request, isinstance(body.get("input"), list), "Input must be a list")
        # Codex itself sends no instructions with any model; it is known by its metadata.
        exempt = request.client_metadata and not request.from_relay
        require(request, body.get("instructions") or exempt, "Instructions are required")
        if LITE in request.headers or LITE_ON_SOCKET in request.client_metadata:
            context = (body.get("reasoning") or {}).get("context")
            lite = context == "all_turns" and body.get("parallel_tool_calls") is False
            require(request, lite, "Responses Lite needs all_turns and no parallel tool calls")
    form = (body.get("text") or {}).get("format") or {}
    if form.get("strict") and not _is_strict(form.get("schema")):
        raise error("Invalid schema for response_format.", "invalid_json_schema")


def _is_strict(schema):
    if not isinstance(schema, dict):
        return False
    if schema.get("type") != "object":
        return "items" not in schema or _is_strict(schema["items"])
    properties = schema.get("properties", {})
    return (
        schema.get("additionalProperties") is False
        and set(schema.get("required", ())) == set(properties)
        and all(map(_is_strict, properties.values()))
    )


def own_items(request):
    items = request.body.get("messages" if request.is_chat else "input")
    if isinstance(items, str) and not request.is_chat:
        return [{"role": "user", "content": items}]
    listed = isinstance(items, list) and all(isinstance(item, dict) for item in items)
    require(request, listed, "Input must be a list of items")
    return items


def check_items(request):
    calls, answered = set(), set()
    for index, item in enumerate(request.input, 1):
        kind = str(item.get("type", "message"))
        if kind == "message" and not request.is_chat:
            _check_message(request, item)
        elif kind == "compaction_trigger":
            require(request, index == len(request.input), "compaction_trigger must be last")
        elif kind in ("reasoning", "compaction") and request.body.get("store") is False:
            require(request, item.get("encrypted_content"), f"Item {item.get('id')} not found")
        elif kind in ("function_call", "custom_tool_call"):
            calls.add(item.get("call_id"))
        elif kind in ("function_call_output", "custom_tool_call_output"):
            answered.add(call := item.get("call_id"))
            require(request, call in calls, f"No tool call found for output with call_id {call}")
    require(request, calls == answered, f"No tool output found for call {calls - answered}")


def _check_message(request, item):
    role, content = item.get("role"), item.get("content")
    require(request, role != "system" or not request.on_chatgpt, "System messages are not allowed")
    require(request, role in ("system", "developer", "user", "assistant"), f"Invalid role: {role}")
    require(request, isinstance(content, str | list), "A message needs content")
    prefixes = ("output_", "refusal") if role == "assistant" else "input_"
    for part in content if isinstance(content, list) else ():
        kind = str(part.get("type")) if isinstance(part, dict) else ""
        require(request, kind.startswith(prefixes), f"Invalid content for {role}: '{kind}'")


def seal(account, item_id):
    return f"gAAAAA.{account.name}.{item_id}"


def check_encrypted(request):
    account = request.account
    tasks = [part for item in request.items("agent_message") for part in item["content"]]
    sealed_tasks = [
        part for part in tasks if part.get("encrypted_content", "").startswith("gAAAAA")
    ]
    for item in request.encrypted + sealed_tasks:
        _, maker, sealed_id = [*str(item["encrypted_content"]).split(".", 2), "", ""][:3]
        compaction, foreign = item.get("type") == "compaction", maker != account.name
        refused = {
            None: False,
            "all": True,
            "others": foreign,
            "compaction": foreign and compaction,
        }
        if refused[account.rejects] or (compaction and sealed_id != item.get("id")):
            which = f"for item {item.get('id')}" if account.rejection == "named" else "gAAA...AAAA"
            code = None if account.rejection == "no_code" else "invalid_encrypted_content"
            message = f"The encrypted content {which} could not be verified."
            raise error(message, code, outcome="encrypted")


def foreign_state(request):
    metadata = request.client_metadata if isinstance(request.client_metadata, dict) else {}
    state = "x-codex-turn-state"
    sent = f"{request.headers.get('cookie')} {request.headers.get(state)} {metadata.get(state)}"
    marks = re.finditer(r"(?:cookie|state)\.([^.\s]+)\.\w+", sent)
    return [mark[0] for mark in marks if request.account and mark[1] != request.account.name]
