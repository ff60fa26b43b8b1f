"""The client's side of HTTP/1, h2 and WebSocket, doing as little as it can while the clock runs.

`pack` does the costly part of sending beforehand, and a reply is parsed only when it is checked.
"""

import asyncio
import base64
import json
import ssl
import time
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import h2.config
import h2.connection
import h2.events
import h2.settings
import h11
from websockets.client import ClientProtocol
from websockets.extensions.permessage_deflate import ClientPerMessageDeflateFactory
from websockets.frames import Opcode
from websockets.uri import parse_uri

READ = 1 << 18
WINDOW = 1 << 30


class Broken(Exception):
    """A turn failed, or what arrived is not what was sent."""


@dataclass
class Reply:
    started: float = field(default_factory=time.perf_counter)
    pieces: list = field(default_factory=list)
    deltas: list = field(default_factory=list)  # When each one arrived.

    def add(self, piece):
        self.pieces.append(piece)
        self.deltas += [time.perf_counter()] * piece.count(b'"delta":')


def stream_events(stream):
    lines = [line[5:].strip() for line in stream.splitlines() if line.startswith(b"data:")]
    return [json.loads(line) for line in lines if line != b"[DONE]"]


class Connection:
    alpn = "http/1.1"

    def __init__(self, url, headers):
        self.url, self.headers = urlsplit(url), headers

    async def open(self, proxy, ca):
        """Connects to the URL: through `proxy` and with TLS, or straight and in the clear."""
        via = urlsplit(proxy) if proxy else self.url
        self.reader, self.writer = await asyncio.open_connection(via.hostname, via.port, limit=READ)
        if not proxy:
            return
        lines = [f"CONNECT {self.url.hostname}:443 HTTP/1.1", f"Host: {self.url.hostname}:443"]
        if via.username:
            login = base64.b64encode(f"{via.username}:{via.password}".encode()).decode()
            lines.append(f"Proxy-Authorization: Basic {login}")
        self.writer.write("\r\n".join([*lines, "", ""]).encode())
        await self.read_head()
        context = ssl.create_default_context(cafile=ca)
        context.set_alpn_protocols([self.alpn])
        await self.writer.start_tls(context, server_hostname=self.url.hostname)

    async def read_head(self):
        head = await self.reader.readuntil(b"\r\n\r\n")
        if head.split()[1] != b"200":
            raise Broken(f"{head.splitlines()[0]!r}, then {await self.reader.read(300)!r}")
        return head

    async def read(self):
        if data := await self.reader.read(READ):
            return data
        raise Broken("the connection was closed in the middle of a turn")

    def pack(self, body):
        return body

    def close(self):
        self.writer.close()


class Http1(Connection):
    def pack(self, body):
        headers = {"host": self.url.netloc, **self.headers, "content-length": len(body)}
        lines = [f"POST {self.url.path} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode() + body

    async def exchange(self, packed, reply):
        self.writer.write(packed)
        reply.pieces.append(await self.read_head())
        tail = b""
        while tail != b"\r\n0\r\n\r\n":
            reply.add(data := await self.read())
            tail = (tail + data[-7:])[-7:]

    def events(self, reply):
        parser = h11.Connection(h11.CLIENT)
        parser.send(h11.Request(method="POST", target="/", headers=[("host", "")]))
        parser.receive_data(b"".join(reply.pieces))
        parts = iter(parser.next_event, h11.NEED_DATA)
        return stream_events(b"".join(part.data for part in parts if isinstance(part, h11.Data)))


class Http2(Connection):
    alpn = "h2"

    async def open(self, proxy, ca):
        await super().open(proxy, ca)
        if self.writer.get_extra_info("ssl_object").selected_alpn_protocol() != "h2":
            raise Broken("h2 was not negotiated")
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side=True))
        self.h2.initiate_connection()
        self.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: WINDOW})
        self.h2.increment_flow_control_window(WINDOW)

    async def exchange(self, packed, reply):
        stream = self.h2.get_next_available_stream_id()
        target = {":method": "POST", ":scheme": "https", ":authority": self.url.netloc}
        headers = {**target, ":path": self.url.path, **self.headers}
        self.h2.send_headers(stream, [*headers.items(), ("content-length", str(len(packed)))])
        unsent = memoryview(packed)
        while True:
            while unsent and (room := self.h2.local_flow_control_window(stream)):
                size = min(room, self.h2.max_outbound_frame_size)
                self.h2.send_data(stream, bytes(unsent[:size]), end_stream=len(unsent) <= size)
                unsent = unsent[size:]
                self.writer.write(self.h2.data_to_send())
                await asyncio.sleep(0)  # Other sessions are timing their deltas.
            self.writer.write(self.h2.data_to_send())
            for event in self.h2.receive_data(await self.read()):
                match event:
                    case h2.events.DataReceived():
                        reply.add(event.data)
                    case h2.events.StreamEnded():
                        return
                    case h2.events.StreamReset() | h2.events.ConnectionTerminated():
                        raise Broken(repr(event))

    def events(self, reply):
        return stream_events(b"".join(reply.pieces))


class Socket(Connection):
    async def open(self, proxy, ca):
        await super().open(proxy, ca)
        uri = parse_uri(self.url.geturl().replace("http", "ws", 1))
        deflate = ClientPerMessageDeflateFactory(client_max_window_bits=True)
        self.protocol = ClientProtocol(uri, extensions=[deflate], max_size=None)
        upgrade = self.protocol.connect()
        upgrade.headers.update(self.headers)
        self.protocol.send_request(upgrade)
        self.flush()
        while not self.protocol.events_received():
            self.protocol.receive_data(await self.read())
        if self.protocol.handshake_exc:
            raise Broken(f"the upgrade failed: {self.protocol.handshake_exc}")

    def flush(self):
        self.writer.write(b"".join(self.protocol.data_to_send()))

    def pack(self, body):
        self.protocol.send_text(body)
        return b"".join(self.protocol.data_to_send())

    async def exchange(self, packed, reply):
        self.writer.write(packed)
        text = b""
        while True:
            self.protocol.receive_data(await self.read())
            for frame in self.protocol.events_received():
                if frame.opcode not in (Opcode.TEXT, Opcode.CONT):
                    self.flush()
                    continue
                text += frame.data
                if not frame.fin:
                    continue
                reply.add(text)
                if b'"response.completed"' in text:
                    return
                if b'"delta":' not in text and json.loads(text)["type"].endswith(
                    ("error", "failed")
                ):
                    raise Broken(repr(text[:300]))
                text = b""

    def events(self, reply):
        return [json.loads(piece) for piece in reply.pieces]


TRANSPORTS = {"HTTP/1": Http1, "h2": Http2, "WebSocket": Socket}
