"""Who is running: relays, with what the commands need to know of them, and `exec`'s clients.

Each holds a file lock in `relay_home` for as long as it lives. The system frees the lock however
the process ends, so neither a crash nor a reused process id leaves a false sign of life.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from relay_addon.home import make_private, write_private

FOR_EXEC = "CONTEXT_RELAY_FOR_EXEC"
"""Set in the environment of a relay that should stop after `exec`'s last client."""
CA_FILE = "mitmproxy-ca-cert.pem"
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Relay(msgspec.Struct, frozen=True):
    host: str
    port: int
    ca: str
    db: str = ""
    conf: str = ""
    combos: tuple[str, ...] = ()
    pid: int = 0
    for_exec: bool = False

    @property
    def address(self) -> str:
        """Where a client on this machine connects."""
        host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"


class Seat:
    """This process's sign of life: as the given relay, or else as a client of `exec`."""

    def __init__(self, home: Path, relay: Relay | None = None) -> None:
        self.home = home
        folder = make_private(make_private(home) / "running")
        self._path = folder / f"{'relay' if relay else 'client'}-{secrets.token_hex(8)}.lock"
        self._lock = FileLock(self._path, mode=0o600)
        with _roll_call(home):
            self._lock.acquire()
            if relay:
                write_private(self._path.with_suffix(".json"), msgspec.json.encode(relay))

    def leave(self) -> None:
        self._lock.release()
        _clear(self._path)

    def leave_if_unused(self) -> bool:
        """In one step, so that a new client either keeps this relay or does not find it."""
        with _roll_call(self.home):
            if _living(self.home, "client"):
                return False
            self.leave()
            return True


def live_relays(home: Path) -> list[Relay]:
    """Those that will stay come before those that `exec` started."""
    relays = []
    for path in _attending(home, "relay"):
        with suppress(FileNotFoundError, msgspec.MsgspecError):
            relays.append(msgspec.json.decode(path.with_suffix(".json").read_bytes(), type=Relay))
    return sorted(relays, key=lambda relay: (relay.for_exec, relay.port))


def live_relay(home: Path) -> Relay | None:
    return next(iter(live_relays(home)), None)


def exec_clients(home: Path) -> int:
    """How many commands are running under `context-relay exec`."""
    return len(_attending(home, "client"))


def _attending(home: Path, kind: str) -> list[Path]:
    if not any((home / "running").glob(f"{kind}-*.lock")):
        return []
    with _roll_call(home):
        return _living(home, kind)


@contextmanager
def _roll_call(home: Path) -> Iterator[None]:
    """Trying a lock takes it for a moment, which a second enquirer would read as life."""
    with FileLock(home / "running" / "roll.lock", timeout=5, mode=0o600, poll_interval=0.002):
        yield


def _living(home: Path, kind: str) -> list[Path]:
    living = []
    for path in (home / "running").glob(f"{kind}-*.lock"):
        try:
            with FileLock(path, blocking=False, mode=0o600):
                pass
        except Timeout:
            living.append(path)
        else:
            _clear(path)
    return living


def _clear(lock: Path) -> None:
    for path in (lock.with_suffix(".json"), lock):
        with suppress(OSError):
            path.unlink()
