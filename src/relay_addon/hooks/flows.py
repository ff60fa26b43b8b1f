"""Putting a turn's decisions into a flow, the same for a POST and for a socket's upgrade."""

import msgspec
from mitmproxy import http

from relay_addon.engine.outgoing import Outgoing
from relay_addon.engine.turn import Turn
from relay_addon.hooks.gate import plain_headers
from relay_addon.hooks.wire import attach_credentials
from relay_addon.protocols.encoding import unpack
from relay_addon.upstream import Answer

AGAIN = {"type": "server_error", "message": "Context Relay asks for this request again."}


def direct(request: http.Request, turn: Turn, outgoing: Outgoing) -> None:
    for name, value in outgoing.headers.items():
        if value is None:
            request.headers.pop(name, None)
        else:
            request.headers[name] = value
    if outgoing.body is not None:
        request.raw_content = outgoing.body
        if "transfer-encoding" not in request.headers:
            request.headers["content-length"] = str(len(outgoing.body))
    if turn.is_redirected:
        request.host, request.path = turn.host, turn.path
    if turn.route.member.enrolment:
        attach_credentials(request, turn.account.credentials)


def keep_from_client(response: http.Response, turn: Turn) -> None:
    """The client would send an enrolled account's cookies along with its own token."""
    if turn.route.member.enrolment:
        response.headers.pop("set-cookie", None)


def answer_in(response: http.Response) -> Answer:
    headers = plain_headers(response.headers)
    body = unpack(response.raw_content or b"", headers.get("content-encoding", "").lower())
    return Answer(response.status_code, headers, body)


def error_response(status: int, error: object) -> http.Response:
    headers = {"content-type": "application/json"} | ({"retry-after": "0"} if status == 503 else {})
    return http.Response.make(status, msgspec.json.encode({"error": error}), headers)
