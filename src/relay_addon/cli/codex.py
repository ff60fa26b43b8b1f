"""What Codex needs beyond variables: it has a background server and a `.env`, and runs commands."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

import psutil

from relay_addon.cli.upstream import usable_proxy_in
from relay_addon.cli.variables import covers_provider, direct_hosts
from relay_addon.presence import Relay
from relay_addon.protocols.documents import dig
from relay_addon.routing.enrolment import active_codex_home

_CODEX = re.compile(r"codex(\.\w+|@.+|-(x86_64|aarch64)-.+)?", re.IGNORECASE)
_LAUNCHERS = {"npx", "bunx", "pnpx", "pnpm", "yarn", "node", "env", "nice", "time", "caffeinate"}
_SERVER_FLAGS = {"--no-daemon", "--remote"}
_DOTENV = re.compile(r"""^[ \t]*(?:export +)?(HTTPS_PROXY|NO_PROXY) *= *["']?([^"'#\n]*)""", re.M)
MEND_OVERRIDE = "Take it out of that file. Set in your shell, it works with the relay."


class Server(NamedTuple):
    """Codex's background server or its updater. Each keeps the environment it started with."""

    process: psutil.Process
    environment: Mapping[str, str]
    is_updater: bool


def codex_position(command: Sequence[str]) -> int | None:
    names = [PurePath(word).name for word in command]
    candidates = names if PurePath(command[0]).stem in _LAUNCHERS else names[:1]
    return next((i for i, name in enumerate(candidates) if _CODEX.fullmatch(name)), None)


def adapted(command: Sequence[str], for_commands: Mapping[str, str]) -> list[str]:
    """Codex kept off its background server, and giving these variables to the commands it runs."""
    position = codex_position(command)
    if position is None:
        return list(command)
    program, arguments = command[: position + 1], command[position + 1 :]
    chosen = _SERVER_FLAGS & {argument.partition("=")[0] for argument in arguments}
    flags = [] if chosen else ["--no-daemon"]
    for name, value in for_commands.items():
        # One key of the table, so that the rest of the user's policy stands. Codex also leaves a
        # variable that is set this way out of its shell snapshots.
        flags += ["-c", f"shell_environment_policy.set.{name}={value}"]
    return [*program, *flags, *arguments]


def set_by_user(name: str) -> bool:
    """Whether the user's `config.toml` already gives Codex's commands this variable."""
    try:
        config = tomllib.loads((active_codex_home() / "config.toml").read_text("utf-8"))
    except OSError, ValueError:
        return False
    return dig(config, "shell_environment_policy", "set", name) is not None


def overrides(relay: Relay, combo: str | None = None) -> Iterator[str]:
    """What takes Codex round this relay in its own `.env`, which beats the environment."""
    path = active_codex_home() / ".env"
    try:
        values = dict(_DOTENV.findall(path.read_text("utf-8", "replace")))
    except OSError:
        return
    if "HTTPS_PROXY" in values:
        proxy = usable_proxy_in(values)
        if not (proxy and proxy.leads_to(relay) and combo in (None, proxy.user)):
            yield f"{path} sets HTTPS_PROXY, which Codex would use instead of the relay's."
    for host in filter(covers_provider, direct_hosts(values)):
        yield f"{path} has {host} in NO_PROXY, which takes Codex round the relay."


def background_servers() -> list[Server]:
    servers = []
    for path in (active_codex_home() / "app-server-daemon").glob("*.pid"):
        with suppress(psutil.Error, OSError, ValueError, LookupError, TypeError):
            process = psutil.Process(json.loads(path.read_bytes())["pid"])
            # The file may be stale, and the id another program's by now.
            if "app-server" in process.cmdline():
                servers.append(Server(process, process.environ(), "updater" in path.name))
    return servers


def stop(servers: Iterable[Server]) -> None:
    processes = [server.process for server in servers]
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.Error):
                end(process)
        _, processes = psutil.wait_procs(processes, timeout=3)
