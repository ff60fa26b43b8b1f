"""`env`: the client's variables as lines for bash, zsh and fish."""

import os
import re
from pathlib import Path

import click
lazy import psutil
lazy from mitmproxy.certs import CertStore

from relay_addon.cli.bundles import is_relays
from relay_addon.cli.screen import note
from relay_addon.cli.variables import CA_VARIABLES, client_variables, direct_hosts
from relay_addon.cli.whereabouts import locate
from relay_addon.config import load_config
from relay_addon.home import default_home
from relay_addon.presence import LOOPBACK
from relay_addon.settings import SettingError


def quoted(value: str) -> str:
    """One word for all three shells, which disagree on a backslash inside single quotes."""
    if re.fullmatch(r"[\w@:,./+-]+", value, re.ASCII):
        return value
    return "'" + re.sub(r"['\\]", r"'\\\g<0>'", value) + "'"


def show_exports(combo: str | None, all_clients: bool) -> None:
    config, relay, running = locate()
    if not Path(relay.ca).exists() and (all_clients or "CODEX_CA_CERTIFICATE" in os.environ):
        # A bundle needs the CA now, and the relay will find it made.
        CertStore.from_store(Path(relay.ca).parent, "mitmproxy", 2048)
    for name, value in client_variables(config.home, relay, combo, all_clients, os.environ).items():
        click.echo(os.fsencode(f"export {name}={quoted(value)}"))
    if not running:
        has_proxy = os.environ.get("HTTPS_PROXY") or os.environ.get("https_proxy")
        where = " in a shell that still has your own HTTPS_PROXY," if has_proxy else ""
        note(f"No relay is running yet. Start it{where} with: context-relay run")
    elif relay.for_exec:
        note("This relay stops when `exec` ends. For one that stays: context-relay run")


def show_unsets(shell: str | None) -> None:
    try:
        home = load_config().home
    except SettingError:  # This is the way out of a shell whose relay cannot start.
        home = default_home()
    names = ["HTTPS_PROXY", "CODEX_CA_CERTIFICATE"]
    names += [name for name in CA_VARIABLES if is_relays(home, os.environ.get(name))]
    if "https_proxy" in os.environ and os.environ["https_proxy"] == os.environ.get("HTTPS_PROXY"):
        names.append("https_proxy")
    if set(direct_hosts(os.environ)) <= set(LOOPBACK):
        names += ["NO_PROXY", *({"no_proxy"} & set(os.environ))]
    print("set -e" if (shell or _calling_shell()) == "fish" else "unset", *dict.fromkeys(names))


def _calling_shell() -> str:
    """The parent process, since `$SHELL` names only the login shell."""
    return psutil.Process(os.getppid()).name()
