"""Where the relay is: as a running one recorded it, or else as `mitm.conf` would have it."""

import socket
from pathlib import Path
from typing import NamedTuple

from relay_addon.config import Config, load_config
from relay_addon.presence import CA_FILE, Relay, live_relay

DEFAULT_PORT = 8080
DEFAULT_CONFDIR = "~/.mitmproxy"


class Whereabouts(NamedTuple):
    config: Config
    relay: Relay
    running: bool


def locate() -> Whereabouts:
    config = load_config()
    live = live_relay(config.home)
    return Whereabouts(config, live or planned_relay(config), live is not None)


def planned_relay(config: Config) -> Relay:
    values = config.conf.values
    port = values.get("listen_port", DEFAULT_PORT)
    if not str(port).isdecimal() or int(port) > 65535:
        raise ValueError(f"{config.conf.path}: listen_port is {port}, but it must be 0 to 65535.")
    confdir = Path(str(values.get("confdir", DEFAULT_CONFDIR))).expanduser().absolute()
    return Relay(
        host=str(values.get("listen_host") or "127.0.0.1"),
        port=int(port),
        ca=str(confdir / CA_FILE),
        db=config.db,
        conf=str(config.conf.path or ""),
        combos=tuple(config.combos),
    )


def listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True
