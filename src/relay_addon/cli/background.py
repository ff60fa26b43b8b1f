"""The relay that `exec` starts when none is running."""

import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import click
from filelock import FileLock

from relay_addon.cli.upstream import upstream_proxy
from relay_addon.cli.whereabouts import listening, planned_relay
from relay_addon.config import Config
from relay_addon.presence import FOR_EXEC, Relay, live_relay
from relay_addon.routing.enrolment import check_combos

LOG = "relay.log"
_MAX_LOG = 2**20
_PATIENCE = 60
_ROUTINE = re.compile("^Going out|^Loading script|listening at|during startup")

if sys.platform == "win32":
    _DETACHED = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
else:
    _DETACHED = 0


def ensure_relay(config: Config) -> Relay:
    """The caller holds a client's seat, or the relay would stop at once."""
    with FileLock(config.home / "running" / "start.lock", timeout=2 * _PATIENCE, mode=0o600):
        return live_relay(config.home) or _start(config)


def _start(config: Config) -> Relay:
    check_combos(config.home, config.combos)
    log = config.home / LOG
    with suppress(OSError):
        if log.stat().st_size > _MAX_LOG:
            log.replace(f"{log}.1")
    log.touch(0o600)
    start = log.stat().st_size
    process = _spawn(config, log)
    deadline = time.monotonic() + _PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        if relay := live_relay(config.home):
            return relay
        time.sleep(0.02)
    process.kill()
    raise click.ClickException(
        f"The relay did not start: {_cause(log.read_bytes()[start:])} Its log is {log}."
    )


def _spawn(config: Config, log: Path) -> subprocess.Popen[bytes]:
    planned = planned_relay(config)
    # Any free port will do, and it leaves the default one to `run` and to other proxies.
    wanted = "listen_port" in config.conf.values and not listening(planned.host, planned.port)
    flags = ["--listen-host", planned.host, "--listen-port", str(planned.port if wanted else 0)]
    environment = {**os.environ, FOR_EXEC: "1", "PYTHONIOENCODING": "utf-8"}
    if "mode" not in config.conf.values and not upstream_proxy(
        config.home, planned.port, environment
    ):
        environment |= {"HTTPS_PROXY": "", "https_proxy": ""}
    with log.open("ab") as output:
        return subprocess.Popen(
            # -P: the current folder may be somebody else's repository, so import nothing from it.
            [sys.executable, "-P", "-m", "relay_addon.cli", "run", *flags],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            # Ctrl-C and a closed terminal are meant for one client, and the relay may have more.
            start_new_session=True,
            creationflags=_DETACHED,
        )


def _cause(log: bytes) -> str:
    lines = re.sub(r"(?m)^(\[[\d:.]+\] |context-relay: )", "", log.decode(errors="replace"))
    told = [line for line in lines.splitlines() if line and not _ROUTINE.search(line)]
    cause = told[-1].removeprefix("Context Relay cannot start: ") if told else "it gave no reason"
    return cause if cause.endswith((".", "?")) else f"{cause}."
