"""The proxy that the user had before the relay, such as a company's."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from relay_addon.cli.bundles import is_relays
from relay_addon.cli.whereabouts import listening
from relay_addon.presence import LOOPBACK, Relay, live_relays


class Proxy(NamedTuple):
    scheme: str
    host: str
    port: int
    user: str
    password: str

    def __str__(self) -> str:
        """Without the credentials."""
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    def leads_to(self, relay: Relay) -> bool:
        return self.port == relay.port and self.host in (*LOOPBACK, relay.host)


def proxy_in(environment: Mapping[str, str]) -> Proxy | None:
    text = (environment.get("HTTPS_PROXY") or environment.get("https_proxy") or "").strip()
    if not text:
        return None
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        port = url.port or {"http": 80, "https": 443}.get(url.scheme)
    except ValueError:
        # The parser's message may quote the password.
        raise ValueError("HTTPS_PROXY is not of the form http://user:password@host:port.") from None
    if url.scheme not in ("http", "https") or not url.hostname or not port:
        raise ValueError(
            "HTTPS_PROXY must be an http:// or https:// URL with a host: "
            "mitmproxy can use no other kind of upstream proxy."
        )
    user, password = (unquote(part or "") for part in (url.username, url.password))
    return Proxy(url.scheme, url.hostname, port, user, password)


def usable_proxy_in(environment: Mapping[str, str]) -> Proxy | None:
    try:
        return proxy_in(environment)
    except ValueError:
        return None


def upstream_proxy(home: Path, port: int, environment: Mapping[str, str]) -> Proxy | None:
    """`HTTPS_PROXY`, unless it is a relay: running, about to run on `port`, or since stopped."""
    proxy = proxy_in(environment)
    if proxy is None or any(proxy.leads_to(relay) for relay in live_relays(home)):
        return None
    ours = proxy.port == port or is_relays(home, environment.get("CODEX_CA_CERTIFICATE"))
    if ours and proxy.host in LOOPBACK and not listening(proxy.host, proxy.port):
        return None
    return proxy
