"""Who is calling: the combo that a connection chose, and the account that a request names."""

import base64
import hmac

from mitmproxy import connection, ctx, http

from relay_addon import journal
from relay_addon.engine.turn import Caller
from relay_addon.home import combo_secret
from relay_addon.hooks.lifecycle import Lifecycle
from relay_addon.providers import provider_at
from relay_addon.settings import DEFAULT_COMBO


class Gate:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._combos: dict[str, str] = {}

    def configure(self, updated: set[str]) -> None:
        combos = self._lifecycle.relay.config.combos.values() if self._lifecycle.ready else ()
        if ctx.options.proxy_debug and any(combo.accounts for combo in combos):
            journal.warn("proxy_debug stays off, since it would log the credentials of combos.")
            ctx.options.proxy_debug = False

    def http_connect(self, flow: http.HTTPFlow) -> None:
        self._admit(flow)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if "proxy-authorization" in flow.request.headers:
            self._admit(flow)

    def client_disconnected(self, client: connection.Client) -> None:
        self._combos.pop(client.id, None)

    def _admit(self, flow: http.HTTPFlow) -> None:
        # Taken out, or the secret would go on to the next host, and into mitmweb.
        header = flow.request.headers.pop("proxy-authorization", "")
        combo, problem = DEFAULT_COMBO, ""
        with journal.contained("A client went on with its own account alone"):
            name, secret = _user_and_password(header)
            problem = self._problem(name, secret)
            combo = name or DEFAULT_COMBO
        if not problem:
            self._combos[flow.client_conn.id] = combo
            return
        advice = "Get the proxy URL from: context-relay env --combo NAME"
        journal.warn(f"A client was refused with 407: {problem}. {advice}")
        flow.response = http.Response.make(
            407, f"{problem}. {advice}\n", {"Proxy-Authenticate": 'Basic realm="context-relay"'}
        )

    def _problem(self, name: str, secret: str) -> str:
        if not name:
            return ""
        config = self._lifecycle.relay.config
        if not hmac.compare_digest(secret.encode(), combo_secret(config.home).encode()):
            return "the secret in its proxy URL is wrong"
        return "" if name in config.combos else "its proxy URL names a combo that mitm.conf lacks"

    def caller(self, flow: http.HTTPFlow, *, on_socket: bool) -> Caller | None:
        """None unless this is a model request to a provider."""
        request = flow.request
        # `host` is where the connection really goes; the Host header may say anything.
        provider = provider_at(request.host)
        if not provider or (request.scheme, request.port) != ("https", 443):
            return None
        # Many sites share the provider's front servers, which route by these two names.
        names = {request.host, request.pretty_host, flow.client_conn.sni or request.host}
        if len({name.lower() for name in names}) > 1:
            return None
        path, mark, query = request.path.partition("?")
        endpoint = path.removeprefix(provider.root)
        if endpoint == path or endpoint not in provider.endpoints:
            return None
        headers = plain_headers(request.headers)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise journal.Unreadable("it has no bearer token")
        account = provider.account(token.strip(), headers.get("chatgpt-account-id", ""))
        client = flow.client_conn.id
        combo = self._combos.get(client, DEFAULT_COMBO)
        return Caller(
            account, combo, request.host, endpoint, mark + query, headers, client, on_socket
        )


def plain_headers(headers: http.Headers) -> dict[str, str]:
    plain = {
        name.decode("latin-1").lower(): value.decode("latin-1") for name, value in headers.fields
    }
    if "cookie" in plain:  # HTTP/2 sends each cookie in a field of its own.
        plain["cookie"] = "; ".join(headers.get_all("cookie"))
    return plain


def _user_and_password(header: str) -> tuple[str, str]:
    try:
        user, _, password = base64.b64decode(header.partition(" ")[2]).decode().partition(":")
    except ValueError:
        return "?", ""
    return user, password
