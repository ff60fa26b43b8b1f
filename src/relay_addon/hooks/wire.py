"""The one module that reaches below mitmproxy's public API, to just above the wire.

For speed, it joins the body chunks of one read, lets a model socket's delta events pass without
hooks, compresses large messages off the event loop and encrypts them in pieces. Since it sees a
request after every hook, it also puts in an enrolled credential, which thus is never in a flow.
"""

import asyncio
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from mitmproxy import http
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import http as http_layers
from mitmproxy.proxy.layers import websocket as stock
from mitmproxy.proxy.layers.http import _http1, _http2
from mitmproxy.proxy.layers.http._base import ReceiveHttp
from mitmproxy.proxy.layers.http._events import RequestHeaders, ResponseData
from mitmproxy.websocket import WebSocketMessage
from wsproto.events import BytesMessage, Ping, TextMessage
from wsproto.frame_protocol import Opcode

from relay_addon.protocols.reply import DELTA

_DELTA = re.compile(DELTA)
_LARGE = 64 * 1024
_PIECE = 128 * 1024
_FIN, _COMPRESSED, _CONTROL = 0x80, 0x40, 0x08
_STOCK_LAYER = stock.WebsocketLayer


def attach_credentials(request: http.Request, credentials: Mapping[str, str]) -> None:
    """They hold for this very address: an addon that redirects the request sends it without."""
    vars(request)["relay_credentials"] = _address(request), credentials


def abandon_server(flow: http.HTTPFlow) -> None:
    """Keep a socket open to the client even if the provider closes its end."""
    vars(flow)["relay_abandoned"] = True


def _address(request: http.Request) -> object:
    return request.scheme, request.host, request.port, request.path, request.host_header


class _Upstream(layer.Layer):
    """Mixed into mitmproxy's HTTP/1 and HTTP/2 clients."""

    def handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        if isinstance(event, RequestHeaders):
            address, credentials = vars(event.request).pop("relay_credentials", (None, {}))
            if credentials and address == _address(event.request):
                event = replace(event, request=event.request.copy())
                event.request.headers.update(credentials)
        held: list[ResponseData] = []
        for command in super().handle_event(event):
            data = command.event if type(command) is ReceiveHttp else None
            if held and (type(data) is not ResponseData or data.stream_id != held[0].stream_id):
                yield _joined(held)
            if type(data) is ResponseData:
                held.append(data)
            elif type(command) is commands.SendData and len(command.data) > _PIECE:
                yield from _in_pieces(command)
            else:
                yield command
        if held:
            yield _joined(held)


def _in_pieces(command: commands.SendData) -> Iterator[commands.SendData]:
    """OpenSSL's buffer would grow to a whole body, and stay so while the connection lasts."""
    for start in range(0, len(command.data), _PIECE):
        yield commands.SendData(command.connection, command.data[start : start + _PIECE])


def _joined(held: list[ResponseData]) -> ReceiveHttp:
    first = held[0]
    if len(held) > 1:
        first.data = b"".join([part.data for part in held])
    held.clear()
    return ReceiveHttp(first)


class Http1Client(_Upstream, _http1.Http1Client):
    pass


class Http2Client(_Upstream, _http2.Http2Client):
    pass


@dataclass
class RelayOffLoopHook(commands.StartHook):
    """A layer waits for work that is done in a thread."""

    work: Callable[[], None]


def _frame(head: int, payload: bytes) -> bytes:
    """From a server, and so unmasked."""
    size = len(payload)
    if size < 126:
        return bytes((head, size)) + payload
    width = 2 if size < 2**16 else 8
    return bytes((head, 126 if width == 2 else 127)) + size.to_bytes(width) + payload


class _ServerFrames:
    """Cuts a server's bytes into whole, inflated messages and control frames."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self._head = 0
        self._parts: list[bytes] = []

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= 2:
            head, size, start = buffer[0], buffer[1], 2
            if size > 127:
                raise ValueError("a server must not mask its frames")
            if size >= 126:
                start = 4 if size == 126 else 10
                size = int.from_bytes(buffer[2:start])
            if len(buffer) < start + size:
                return
            payload = bytes(buffer[start : start + size])
            del buffer[: start + size]
            if head & _CONTROL:
                yield head, payload
                continue
            self._head = self._head or head
            if not head & _FIN:
                self._parts.append(payload)
                continue
            if self._parts:
                payload, self._parts = b"".join([*self._parts, payload]), []
            head, self._head = self._head, 0
            if head & _COMPRESSED:
                payload = self._inflater.decompress(payload + b"\0\0\xff\xff")
                if self._inflater.eof:
                    self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
            yield _FIN | head & 0x0F, payload


class ModelSocketLayer(stock.WebsocketLayer):
    """Leaves control frames to mitmproxy. Sends to the client uncompressed, which is its right."""

    def __init__(self, context: Context, flow: http.HTTPFlow) -> None:
        super().__init__(context, flow)
        self._frames = _ServerFrames()
        self._parts: list[bytes] = []

    def relay_messages(self, event: events.Event) -> layer.CommandGenerator[None]:
        if isinstance(event, stock.WebSocketMessageInjected):
            event.message.injected = True
            yield from self._message(event.message)
        elif self._abandoned and getattr(event, "connection", None) is self.context.server:
            return
        elif not isinstance(event, events.DataReceived):
            yield from super().relay_messages(event)
        elif event.connection is self.context.client:
            yield from self._from_client(event)
        else:
            yield from self._from_server(event)

    @property
    def _abandoned(self) -> bool:
        return "relay_abandoned" in vars(self.flow)

    def _from_server(self, event: events.DataReceived) -> layer.CommandGenerator[None]:
        deltas: list[bytes] = []
        try:
            for head, payload in self._frames.feed(event.data):
                if head == _FIN | Opcode.TEXT and _DELTA.match(payload):
                    deltas.append(_frame(head, payload))
                    continue
                if deltas:
                    yield commands.SendData(self.context.client, b"".join(deltas))
                    deltas = []
                if head & _CONTROL:
                    yield from super().relay_messages(replace(event, data=_frame(head, payload)))
                else:
                    yield from self._message(WebSocketMessage(head & 0x0F, False, payload))
                if self._abandoned or not self.flow.live:
                    return
        except ValueError, zlib.error:
            yield from super().relay_messages(events.ConnectionClosed(event.connection))
        if deltas:
            yield commands.SendData(self.context.client, b"".join(deltas))

    def _from_client(self, event: events.DataReceived) -> layer.CommandGenerator[None]:
        self.client_ws.receive_data(event.data)
        for piece in list(self.client_ws.events()):
            if isinstance(piece, Ping) and self._abandoned:
                yield self.client_ws.send2(piece.response())
                continue
            if not isinstance(piece, TextMessage | BytesMessage):
                self.client_ws._events.append(piece)
                yield from super().relay_messages(events.DataReceived(event.connection, b""))
                continue
            data = piece.data
            self._parts.append(data.encode() if isinstance(data, str) else bytes(data))
            if piece.message_finished:
                content, self._parts = b"".join(self._parts), []
                kind = Opcode.TEXT if isinstance(data, str) else Opcode.BINARY
                yield from self._message(WebSocketMessage(kind, True, content))

    def _message(self, message: WebSocketMessage) -> layer.CommandGenerator[None]:
        """Whole, since mitmproxy's fragments can split a character."""
        assert self.flow.websocket
        self.flow.websocket.messages.append(message)
        yield stock.WebsocketMessageHook(self.flow)
        if message.dropped:
            return
        if not message.from_client:
            yield commands.SendData(
                self.context.client, _frame(_FIN | message.type, message.content)
            )
            return
        packed: list[commands.SendData] = []

        def pack() -> None:
            deflate: Any
            for deflate in self.server_ws._proto.extensions:
                # The default level takes several times as long over a whole history.
                bits = deflate.client_max_window_bits
                deflate._compressor = deflate._compressor or zlib.compressobj(1, wbits=-bits)
            content = message.content
            text = TextMessage(content.decode(errors="replace")) if message.is_text else None
            packed.append(self.server_ws.send2(text or BytesMessage(content)))

        if len(message.content) > _LARGE:
            yield RelayOffLoopHook(pack)
        else:
            pack()
        for command in packed:
            yield from _in_pieces(command)


class Wire:
    def __init__(self, is_model_socket: Callable[[http.HTTPFlow], bool]) -> None:
        self._is_model_socket = is_model_socket

    def load(self, loader: object) -> None:
        def socket_layer(context: Context, flow: http.HTTPFlow) -> layer.Layer:
            kind = ModelSocketLayer if self._is_model_socket(flow) else _STOCK_LAYER
            return kind(context, flow)

        replacements: list[tuple[Any, str, object]] = [
            (stock, "WebsocketLayer", socket_layer),
            (http_layers, "Http1Client", Http1Client),
            (http_layers, "Http2Client", Http2Client),
        ]
        for module, name, replacement in replacements:
            setattr(module, name, replacement)

    async def relay_off_loop(self, work: Callable[[], None]) -> None:
        await asyncio.to_thread(work)
