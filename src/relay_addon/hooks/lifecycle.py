"""Start-up, changed options and shutdown."""

import asyncio
import ipaddress
import logging
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from mitmproxy import connection, ctx, exceptions
from mitmproxy.addonmanager import Loader

from relay_addon import journal
from relay_addon.config import Conf, check_keys
from relay_addon.engine.relay import Relay
from relay_addon.home import make_private
from relay_addon.hooks import options
from relay_addon.hooks.presence import Presence
from relay_addon.settings import SettingError

_ADDRESS = ("listen_host", "listen_port", "mode")
_LOOPBACK = "127.0.0.1"


class Lifecycle:
    relay: Relay
    """Exists once `ready`. Until then no client is served."""

    def __init__(self, entry_folder: Path | None, clock: Callable[[], float]) -> None:
        self.ready = False
        self._entry_folder = entry_folder
        self._clock = clock
        self._conf = Conf()
        self._misbound = False
        self._loopback_only = False
        self._starting: asyncio.Task[None] | None = None
        self._presence = Presence(lambda: self.relay.busy())
        self.addons = [self._presence]
        for name in ("mitmproxy.addons.proxyserver", "mitmproxy.proxy.mode_servers"):
            # What becomes of an address that is about to be given up is no news, and no error.
            logging.getLogger(name).addFilter(lambda _: not self._misbound)
        logging.getLogger("mitmproxy.proxy.server").addFilter(_is_worth_a_line)

    def load(self, loader: Loader) -> None:
        address = [getattr(ctx.options, name) for name in _ADDRESS]
        options.declare(loader)
        try:
            conf = options.apply_conf(self._entry_folder)
            config, network = options.current_config(conf), options.current_network()
        except SettingError as error:
            return self._refuse(error)
        finally:
            if not ctx.options.listen_host and not options.is_set("listen_host"):
                ctx.options.listen_host = _LOOPBACK
                self._loopback_only = not any("@" in mode for mode in ctx.options.mode)
            # mitmproxy settles its address before it loads a script.
            self._misbound = address != [getattr(ctx.options, name) for name in _ADDRESS]
        options.apply_defaults()
        self._conf = conf
        if self.ready:
            self.relay.reconfigure(config, network)
            return None
        with suppress(OSError):  # The store says so, if it matters.
            make_private(config.home)
        # A thread that parses must hand the interpreter back to the event loop promptly.
        sys.setswitchinterval(0.00005)
        self.relay, self.ready = Relay(config, network, self._clock), True
        return None

    def _refuse(self, error: SettingError) -> None:
        # An error logged during start-up stops mitmproxy. One that is raised drops only the addon.
        outcome = "keeps its earlier options" if self.ready else "cannot start"
        journal.say(f"Context Relay {outcome}: {error}", logging.ERROR)
        for name in options.OURS:
            ctx.options.deferred.pop(name, None)

    def configure(self, updated: set[str]) -> None:
        if not self._starting or not updated & options.WATCHED:
            return
        try:
            self.relay.reconfigure(options.current_config(self._conf), options.current_network())
        except SettingError as error:
            raise exceptions.OptionsError(str(error)) from None

    def running(self) -> None:
        if not self.ready:
            ctx.master.shutdown()
            return
        try:
            check_keys(self._conf, ctx.options.keys())  # All scripts have declared theirs by now.
        except SettingError as error:
            self.ready = self._starting is not None
            self._refuse(error)
        if self.ready:
            self._starting = asyncio.create_task(self._listen())

    async def _listen(self) -> None:
        server = ctx.master.addons.get("proxyserver")
        if self._misbound:
            await server.servers.update([])
            self._misbound = False
            if not await server.setup_servers():
                # From a callback, since a task that exits leaves a traceback.
                asyncio.get_running_loop().call_soon(sys.exit, 1)
                return
        self.relay.sessions.sweep()
        await self.relay.sessions.written()
        for address in server.listen_addrs()[:1]:
            self._presence.announce(self.relay.config, address[:2])

    def client_connected(self, client: connection.Client) -> None:
        stranger = self._loopback_only and ctx.options.listen_host == _LOOPBACK
        if not self.ready or (stranger and not _is_local(client)):
            client.error = "Context Relay does not serve this client."

    def done(self) -> Awaitable[None] | None:
        # mitmproxy awaits the result when it exits, but not when it reloads the script.
        self._starting = None
        return self.relay.finish(1) if self.ready and ctx.master.should_exit.is_set() else None


def _is_local(client: connection.Client) -> bool:
    address = ipaddress.ip_address(client.peername[0].partition("%")[0])
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _is_worth_a_line(record: logging.LogRecord) -> bool:
    """mitmproxy's lines about each connection come back with --flow-detail 1, or with -v."""
    if record.levelno > logging.INFO or "error" in str(record.msg):
        return True
    # Each of mitmproxy's three tools lacks some options.
    is_verbose = getattr(ctx.options, "termlog_verbosity", "") == "debug"
    return is_verbose or bool(getattr(ctx.options, "flow_detail", 0))
