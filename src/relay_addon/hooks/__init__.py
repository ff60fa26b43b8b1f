"""The addons: the only code that touches mitmproxy's flows."""

import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

from relay_addon.hooks.display import Display
from relay_addon.hooks.gate import Gate
from relay_addon.hooks.lifecycle import Lifecycle
from relay_addon.hooks.requests import Requests
from relay_addon.hooks.retention import Retention
from relay_addon.hooks.sockets import Sockets
from relay_addon.hooks.wire import Wire


# Cached, so that sessions and open sockets outlive mitmproxy's reloading of the entry file.
@cache
def assemble(entry_folder: Path | None, clock: Callable[[], float] = time.time) -> list[object]:
    """`entry_folder` is where a mitm.conf is looked for last."""
    lifecycle = Lifecycle(entry_folder, clock)
    gate, retention = Gate(lifecycle), Retention()
    display = Display(lifecycle, retention.finished)
    sockets = Sockets(lifecycle, gate, display)
    requests = Requests(lifecycle, gate, display)
    return [lifecycle, gate, requests, sockets, display, retention, Wire(sockets.is_model_socket)]
