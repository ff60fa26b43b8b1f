"""The relay's own calls, which go the way that mitmproxy's go and never through the relay."""

import asyncio
import ipaddress
import logging
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple
lazy from importlib.metadata import PackageNotFoundError, version

lazy import httpx

from relay_addon import journal

# Their debug records hold headers, and mitmweb shows debug records.
for _name in ("httpx", "httpcore", "filelock"):
    logging.getLogger(_name).setLevel(logging.WARNING)

_CONNECT_TIMEOUT = 20
_MAX_ANSWER = 8 * 2**20


class CallError(Exception):
    """A call of the relay's own gave nothing usable. The message is the cause."""


@dataclass(frozen=True)
class Network:
    proxy: str | None = None
    proxy_auth: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    ca_folder: str | None = None
    insecure: bool = False


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


# An alias, because a NamedTuple reads its annotations at once, which would import httpx.
type _Transport = httpx.AsyncHTTPTransport


class _Transports(NamedTuple):
    """Bare transports: a client would share one cookie jar among accounts, and obey HTTPS_PROXY."""

    remote: _Transport
    local: _Transport
    user_agent: str


def _open(network: Network) -> _Transports:
    if network.ca_file or network.ca_folder:
        trust = ssl.create_default_context(cafile=network.ca_file, capath=network.ca_folder)
        # As lenient as mitmproxy: many company CAs fail Python's strict checks.
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    else:
        trust = httpx.create_ssl_context(trust_env=False)
    if network.insecure:
        trust.check_hostname, trust.verify_mode = False, ssl.CERT_NONE
    proxy = None
    if network.proxy:
        user, _, password = (network.proxy_auth or "").partition(":")
        proxy = httpx.Proxy(
            network.proxy,
            auth=(user, password) if user else None,
            ssl_context=trust if network.proxy.startswith("https:") else None,
        )
    user_agent = "context-relay/unknown"
    with suppress(PackageNotFoundError):
        user_agent = f"context-relay/{version('context-relay')}"
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=8)
    remote = httpx.AsyncHTTPTransport(verify=trust, proxy=proxy, limits=limits)
    return _Transports(remote, httpx.AsyncHTTPTransport(verify=trust), user_agent)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Upstream:
    def __init__(self, network: Network) -> None:
        self.network = network
        self._opened: tuple[Network, _Transports] | None = None
        self._opening = asyncio.Lock()

    async def _transports(self) -> _Transports:
        async with self._opening:
            if not self._opened or self._opened[0] != self.network:
                # Importing httpx and loading the roots would stall every stream.
                self._opened = self.network, await asyncio.to_thread(_open, self.network)
            return self._opened[1]

    @asynccontextmanager
    async def stream(
        self, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float
    ) -> AsyncIterator[httpx.Response]:
        """GET, or POST if there is a body. `timeout` covers the whole call."""
        transports = await self._transports()
        try:
            fields = {"user-agent": transports.user_agent, **headers, "accept-encoding": "identity"}
            request = httpx.Request(
                "GET" if body is None else "POST",
                url,
                headers=httpx.Headers(fields, encoding="latin-1"),
                content=body,
                extensions={"timeout": {"connect": _CONNECT_TIMEOUT}},
            )
            transport = transports.local if _is_loopback(request.url.host) else transports.remote
            async with asyncio.timeout(timeout):
                response = await transport.handle_async_request(request)
                try:
                    yield response
                finally:
                    await response.aclose()
        except TimeoutError:
            raise CallError(f"no complete answer within {timeout:g} seconds") from None
        except httpx.LocalProtocolError:
            # Its message quotes the header, which may be a token.
            raise CallError("a header holds characters that HTTP does not allow") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise CallError(journal.cause(error)) from None

    async def fetch(
        self, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float
    ) -> Answer:
        async with self.stream(url, headers, body, timeout) as response:
            return await read_answer(response)


async def read_answer(response: httpx.Response, limit: int = _MAX_ANSWER) -> Answer:
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        # One small chunk could unpack to far more than the limit.
        raise CallError("the answer is compressed, although the relay asked that it not be")
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit:
            raise CallError(f"the answer is longer than {limit // 2**20} MB")
    return Answer(response.status_code, dict(response.headers), bytes(body))
