"""Lets go of old bodies and frames, which mitmproxy would keep for as long as it runs."""

import asyncio
import ctypes
import sys
from collections import deque

from mitmproxy import ctx, http

from relay_addon import journal
from relay_addon.hooks.display import carries_handoff
from relay_addon.providers import provider_at

_MAX_FLOWS = 2000
_MAX_BYTES = 32 * 2**20
_MAX_MESSAGES = 100
_MAX_MESSAGE_BYTES = 2**20
_WORTH_RETURNING = 32 * 2**20


class Retention:
    def __init__(self) -> None:
        self._listed: deque[http.HTTPFlow] = deque()
        self._with_bodies: deque[tuple[http.HTTPFlow, int]] = deque()
        self._bytes = 0
        self._passed = 0

    def response(self, flow: http.HTTPFlow) -> None:
        if not flow.websocket:
            self.websocket_end(flow)

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        if provider_at(flow.request.host):
            # After the other addons, one of which may be saving the flow.
            asyncio.get_running_loop().call_later(0.01, self.finished, flow)

    error = websocket_end

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        if (
            flow.websocket
            and flow.websocket.messages[-1].from_client
            and provider_at(flow.request.host)
        ):
            asyncio.get_running_loop().call_soon(_trim, flow)

    def finished(self, flow: http.HTTPFlow) -> None:
        with journal.contained("A flow was kept"):
            view = ctx.master.addons.get("view")
            messages = flow.websocket.messages if flow.websocket else ()
            size = sum(len(message.content) for message in messages) + sum(
                len(part.raw_content or b"") for part in (flow.request, flow.response) if part
            )
            if self._passed < _WORTH_RETURNING <= self._passed + size:
                asyncio.get_running_loop().call_later(1, self._return_memory)
            self._passed += size
            if view is None:
                return _empty(flow)
            self._listed.append(flow)
            self._with_bodies.append((flow, size))
            self._bytes += size
            while self._bytes > _MAX_BYTES or len(self._with_bodies) > _MAX_FLOWS:
                old, size = self._with_bodies.popleft()
                self._bytes -= size
                _empty(old)
                view.update([old])
            if len(self._listed) > _MAX_FLOWS:
                view.remove([self._listed.popleft()])
        return None

    def _return_memory(self) -> None:
        """glibc keeps what large bodies have freed, so the process would stay at its peak."""
        self._passed = 0
        if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            asyncio.get_running_loop().run_in_executor(None, trim, 0)


def _trim(flow: http.HTTPFlow) -> None:
    """Keep a socket's latest messages, and those that brought a handoff."""
    assert flow.websocket
    messages, room, kept = flow.websocket.messages, _MAX_MESSAGE_BYTES, []
    for age, message in enumerate(reversed(messages[:-1])):
        room -= len(message.content)
        if age < _MAX_MESSAGES and room >= 0:
            kept.append(message)
        elif carries_handoff(flow, message):
            message.content = b"{}"
            kept.append(message)
    messages[:-1] = kept[::-1]


def _empty(flow: http.HTTPFlow) -> None:
    # The handoff view needs a body to show itself on.
    left = b"{}" if carries_handoff(flow) else None
    flow.request.raw_content = left
    if flow.response:
        flow.response.raw_content = None
    if flow.websocket:
        kept = [message for message in flow.websocket.messages if carries_handoff(flow, message)]
        flow.websocket.messages[:] = kept
        for message in kept:
            message.content = b"{}"
