"""Cheaper sockets in front of the test kit's fake backend, which still makes every answer.

The kit's own server spends more on a turn than mitmproxy does, and would set the pace. This one
keeps each event a chunk or frame of its own, and sends those that are ready together in one write.
"""

import asyncio
import socket
import ssl
import threading
from contextlib import suppress

import h2.config
import h2.connection
import h2.events
import h2.settings
from websockets.extensions.permessage_deflate import ServerPerMessageDeflateFactory
from websockets.frames import Opcode
from websockets.server import ServerProtocol

from tests.bench.connections import READ, WINDOW
from tests.kit.certificates import provider_folder


def serve(backend):
    """Returns the URLs of a CONNECT proxy that leads only to the backend, and of the backend."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(provider_folder() / "server.pem")
    context.set_alpn_protocols(["h2", "http/1.1"])
    proxy, tls = (socket.create_server(("127.0.0.1", 0), backlog=1024) for _ in range(2))
    for listener in proxy, tls:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def connection(reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            if not writer.get_extra_info("ssl_object"):
                await reader.readuntil(b"\r\n\r\n")
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                await writer.start_tls(context)
            await Front(backend.app, reader, writer).run()
        writer.close()

    async def forever():
        async with (
            await asyncio.start_server(connection, sock=proxy, limit=READ),
            await asyncio.start_server(connection, sock=tls, limit=READ, ssl=context),
        ):
            await asyncio.Future()

    threading.Thread(target=lambda: asyncio.run(forever()), daemon=True).start()
    return f"http://127.0.0.1:{proxy.getsockname()[1]}", f"https://127.0.0.1:{tls.getsockname()[1]}"


class Front:
    def __init__(self, app, reader, writer):
        self.app, self.reader, self.writer = app, reader, writer
        self.unsent, self.tasks = [], set()

    async def run(self):
        if self.writer.get_extra_info("ssl_object").selected_alpn_protocol() == "h2":
            return await self.http2()
        while True:
            head = await self.reader.readuntil(b"\r\n\r\n")
            first, *lines = head.strip().split(b"\r\n")
            headers = {k.lower(): v for k, _, v in (line.partition(b": ") for line in lines)}
            method, path, _ = first.split()
            if b"sec-websocket-key" in headers:
                return await self.socket(head, self.scope("websocket", method, path, headers))
            await self.http1(self.scope("http", method, path, headers), headers)

    def scope(self, kind, method, path, headers, version="1.1"):
        return {
            "type": kind,
            "method": method.decode(),
            "path": path.decode().partition("?")[0],
            "headers": list(headers.items()),
            "http_version": version,
            "client": self.writer.get_extra_info("peername"),
        }

    def write(self, data):
        if not self.unsent:
            asyncio.get_running_loop().call_soon(self.flush)
        self.unsent.append(data)

    def flush(self):
        if not self.writer.is_closing():
            self.writer.write(b"".join(self.unsent))
        self.unsent.clear()

    def start(self, scope, receive, send):
        self.tasks.add(task := asyncio.create_task(self.app(scope, receive, send)))
        task.add_done_callback(self.tasks.discard)

    def answer(self, scope, body, begin, more):
        """Runs the app on a request; `begin` gets the status and headers, `more` each piece."""
        inbox = asyncio.Queue()
        inbox.put_nowait({"type": "http.request", "body": body})

        async def send(message):
            if "status" in message:
                begin(
                    message["status"], [h for h in message["headers"] if h[0] != b"content-length"]
                )
                return
            more(message["body"], not message["more_body"])
            if not message["more_body"]:
                inbox.put_nowait({"type": "http.disconnect"})

        self.start(scope, inbox.get, send)

    async def http1(self, scope, headers):
        def begin(status, headers):
            lines = b"".join(b"%b: %b\r\n" % header for header in headers)
            self.write(b"HTTP/1.1 %d OK\r\n%btransfer-encoding: chunked\r\n\r\n" % (status, lines))

        def more(data, last):
            if data:
                self.write(b"%x\r\n%b\r\n" % (len(data), data))
            if last:
                self.write(b"0\r\n\r\n")

        body = await self.reader.readexactly(int(headers.get(b"content-length", 0)))
        self.answer(scope, body, begin, more)

    async def http2(self):
        protocol = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        protocol.initiate_connection()
        protocol.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: WINDOW})
        protocol.increment_flow_control_window(WINDOW)
        requests = {}

        def respond(stream, headers, chunks):
            def begin(status, headers):
                protocol.send_headers(stream, [(b":status", b"%d" % status), *headers])
                self.write(protocol.data_to_send())

            def more(data, last):
                protocol.send_data(stream, data, end_stream=last)
                self.write(protocol.data_to_send())

            headers[b"host"] = headers[b":authority"]
            scope = self.scope("http", headers[b":method"], headers[b":path"], headers, "2")
            self.answer(scope, b"".join(chunks), begin, more)

        while data := await self.reader.read(READ):
            for event in protocol.receive_data(data):
                match event:
                    case h2.events.RequestReceived():
                        requests[event.stream_id] = dict(event.headers), []
                    case h2.events.DataReceived():
                        requests[event.stream_id][1].append(event.data)
                    case h2.events.StreamEnded():
                        respond(event.stream_id, *requests.pop(event.stream_id))
            self.write(protocol.data_to_send())

    async def socket(self, head, scope):
        protocol = ServerProtocol(extensions=[ServerPerMessageDeflateFactory()], max_size=None)
        protocol.receive_data(head)
        [upgrade] = protocol.events_received()
        inbox = asyncio.Queue()
        inbox.put_nowait({"type": "websocket.connect"})

        async def send(message):
            if message["type"] == "websocket.accept":
                response = protocol.accept(upgrade)
                response.headers.update((k.decode(), v.decode()) for k, v in message["headers"])
                protocol.send_response(response)
            else:
                protocol.send_text(message["text"].encode())
            self.write(b"".join(protocol.data_to_send()))

        self.start(scope, inbox.get, send)
        fragments, unread = [], 0
        try:
            while data := await self.reader.read(READ):
                unread += len(data)
                if unread > 20_000:
                    # Inflating a long frame here would hold up the other sessions' deltas.
                    await asyncio.to_thread(protocol.receive_data, data)
                else:
                    protocol.receive_data(data)
                for frame in protocol.events_received():
                    unread = 0
                    if frame.opcode is Opcode.CLOSE:
                        return
                    if frame.opcode in (Opcode.TEXT, Opcode.CONT):
                        fragments.append(frame.data)
                    if frame.fin and fragments:
                        inbox.put_nowait(
                            {"type": "websocket.receive", "bytes": b"".join(fragments)}
                        )
                        fragments.clear()
                self.write(b"".join(protocol.data_to_send()))
        finally:
            inbox.put_nowait({"type": "websocket.disconnect"})
