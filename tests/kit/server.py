"""The backend's sockets, all on loopback: TLS, plain HTTP, and a proxy that leads only to them."""

import asyncio
import logging
import socket
import threading
from dataclasses import dataclass

from hypercorn.asyncio import serve
from hypercorn.config import Config

from .certificates import provider_folder


@dataclass
class Connect:
    target: str
    authorization: str | None


class Server:
    """Serves the subclass's ASGI `app`.

    proxy_url, ca: what a client or an upstream-mode mitmproxy needs to reach it under any name.
    tls_url, plain_url: the same app with no proxy. `summary_url` plays a local model's server.
    connects: what the proxy was asked for. crashes: bugs in the fake or in a test's callback.
    """

    def __init__(self):
        self.ca = provider_folder() / "ca.pem"
        self.connects, self.crashes = [], []
        self._pipes = {}

    def start(self):
        listeners = [socket.create_server(("127.0.0.1", 0), backlog=1024) for _ in range(3)]
        for listener in listeners:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port, self.tls_port, plain_port = (s.getsockname()[1] for s in listeners)
        self.proxy_url = f"http://127.0.0.1:{self.port}"
        self.tls_url = f"https://127.0.0.1:{self.tls_port}"
        self.plain_url = f"http://127.0.0.1:{plain_port}"
        self.summary_url = f"{self.plain_url}/v1"
        self._loop, self._stopping = asyncio.new_event_loop(), asyncio.Event()
        # Peers that vanish in mid-handshake are part of many tests; `crashes` has the real faults.
        self._loop.set_exception_handler(lambda loop, context: None)
        self._thread = threading.Thread(target=self._run, args=listeners, daemon=True)
        self._thread.start()
        return self

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join(10)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    async def cut(self, connection):
        """Drop a connection that came through the proxy, with no goodbye at any layer."""
        await asyncio.sleep(0.05)  # What was sent so far is still on its way through the pipe.
        for writer in self._pipes.get(connection, ()):
            writer.close()

    def _run(self, *listeners):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(*listeners))

    async def _serve(self, proxy, tls, plain):
        config = Config()
        config.bind, config.insecure_bind = [f"fd://{tls.detach()}"], [f"fd://{plain.detach()}"]
        config.certfile = config.keyfile = str(provider_folder() / "server.pem")
        config.errorlog = logging.Logger("backend", logging.ERROR)
        config.backlog, config.graceful_timeout = 1024, 0
        config.keep_alive_timeout, config.keep_alive_max_requests = 3600, 10**9
        config.websocket_max_message_size = 16 * 2**20
        config.include_server_header = False
        tunnels = await asyncio.start_server(self._tunnel, sock=proxy, backlog=1024)
        serving = serve(self._guarded, config, shutdown_trigger=self._stopping.wait, mode="asgi")
        task = asyncio.create_task(serving)
        await self._stopping.wait()
        tunnels.close()
        task.cancel()

    async def _guarded(self, scope, receive, send):
        try:
            await self.app(scope, receive, send)
        except Exception as crash:
            self.crashes.append(crash)
            raise

    async def _tunnel(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
        method, target, _ = first.split(" ")
        headers = {k.lower(): v for k, _, v in (line.partition(": ") for line in lines)}
        self.connects.append(Connect(target, headers.get("proxy-authorization")))
        if method != "CONNECT":
            writer.write(b"HTTP/1.1 405 CONNECT only\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.tls_port)
        port = far_writer.get_extra_info("sockname")[1]
        self._pipes[port] = writer, far_writer
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        try:
            await asyncio.gather(_pipe(reader, far_writer), _pipe(far_reader, writer))
        finally:
            del self._pipes[port]


async def _pipe(reader, writer):
    try:
        while data := await reader.read(2**18):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()
