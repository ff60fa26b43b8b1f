"""Tells the user and the commands where the relay listens, and ends one that `exec` started."""

import asyncio
import os
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mitmproxy import ctx

from relay_addon import journal
from relay_addon.config import Config
from relay_addon.presence import CA_FILE, FOR_EXEC, LOOPBACK, Relay, Seat, exec_clients

LINGER = 120
"""Seconds that pending work may keep a relay alive after its last client."""
_POLL = 0.2


class Presence:
    def __init__(self, busy: Callable[[], bool]) -> None:
        self._busy = busy
        self._seat: Seat | None = None
        self._watch: asyncio.Task[None] | None = None

    def announce(self, config: Config, address: tuple[str, int]) -> None:
        relay = Relay(
            host=address[0],
            port=address[1],
            ca=str(Path(ctx.options.confdir, CA_FILE).expanduser().absolute()),
            db=config.db,
            conf=str(config.conf.path or ""),
            combos=tuple(config.combos),
            pid=os.getpid(),
            for_exec=FOR_EXEC in os.environ,
        )
        self.done()
        try:
            self._seat = Seat(config.home, relay)
        except OSError as error:
            journal.warn(f"The commands will not find this relay: {journal.cause(error)}.")
        if relay.for_exec:
            self._watch = asyncio.create_task(self._stop_when_unused())
        journal.logger.info("%s", _greeting(relay))

    def done(self) -> None:
        if self._watch:
            self._watch.cancel()
        if self._seat:
            self._seat.leave()
        self._seat = self._watch = None

    async def _stop_when_unused(self) -> None:
        used_at = time.monotonic()
        while seat := self._seat:
            await asyncio.sleep(_POLL)
            # A suspended command may hold the roll call; the next round tries again.
            with suppress(TimeoutError):
                if await asyncio.to_thread(exec_clients, seat.home):
                    used_at = time.monotonic()
                elif self._busy() and time.monotonic() < used_at + LINGER:
                    continue
                elif seat.leave_if_unused():
                    break
        journal.say("The last client has left, so the relay stops.")
        ctx.master.shutdown()


def _greeting(relay: Relay) -> str:
    return (
        f"Context Relay is listening on {relay.address}. In the shell where you use Codex:\n"
        f"  export HTTPS_PROXY={shlex.quote(f'http://{relay.address}')}\n"
        f"  export NO_PROXY={','.join(LOOPBACK)}\n"
        f"  export CODEX_CA_CERTIFICATE={shlex.quote(relay.ca)}\n"
        "  codex --no-daemon"
    )
