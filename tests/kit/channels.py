"""The two ways of answering a request, over ASGI, behind one interface."""

import msgspec

encode = msgspec.json.encode


def pairs(headers):
    return [(name.encode(), str(value).encode()) for name, value in headers.items()]


class Http:
    """Also refuses an upgrade, for which ASGI has the same messages under a prefix."""

    def __init__(self, request, send, prefix=""):
        self.request, self.send, self.prefix = request, send, prefix

    async def start(self, headers, status=200):
        self.request.status = status
        kind = f"{self.prefix}http.response.start"
        await self.send({"type": kind, "status": status, "headers": pairs(headers)})

    async def write(self, data, more=True):
        kind = f"{self.prefix}http.response.body"
        await self.send({"type": kind, "body": data, "more_body": more})

    async def event(self, event):
        name = f"event: {event['type']}\n".encode() if "type" in event else b""
        await self.write(b"%bdata: %b\n\n" % (name, encode(event)))

    async def end(self):
        await self.write(b"", more=False)

    async def json(self, body, status=200, headers=None):
        data = encode(body)
        framing = {"content-type": "application/json", "content-length": len(data)}
        await self.start(framing | (headers or {}), status)
        await self.write(data, more=False)


class Socket:
    def __init__(self, request, send):
        self.request, self.send = request, send

    async def start(self, headers, status=200):
        self.request.status = status

    async def write(self, data):
        await self.send({"type": "websocket.send", "bytes": data})

    async def event(self, event):
        await self.send({"type": "websocket.send", "text": encode(event).decode()})

    async def end(self):
        pass

    async def json(self, body, status=200, headers=None):
        self.request.status = status
        await self.event({"type": "error", "status": status, **body, "headers": headers or {}})
