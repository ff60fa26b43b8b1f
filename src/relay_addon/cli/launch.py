"""`run`: mitmdump or mitmweb with the relay's script.

They run in this very process, so the mitmproxy is the one that the relay was installed with, and
an upstream proxy's password is on no command line.
"""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import certifi
import click
from mitmproxy import optmanager
from mitmproxy.tools.main import mitmdump, mitmweb

from relay_addon.cli.bundles import bundle
from relay_addon.cli.screen import show
from relay_addon.cli.upstream import upstream_proxy
from relay_addon.cli.whereabouts import DEFAULT_CONFDIR, DEFAULT_PORT
from relay_addon.config import CHECKOUT, find_conf, make_config, read_conf

_SCRIPT = Path(__file__).parents[1] / "entry" / "script.py"
_TRUSTED = "ssl_verify_upstream_trusted_ca"


def run_relay(flags: Sequence[str], web: bool) -> None:
    ours = [f"--set={name}={value}" for name, value in _upstream_options(_given(flags)).items()]
    (mitmweb if web else mitmdump)(["-s", str(_SCRIPT), *ours, *flags])


def _given(flags: Sequence[str]) -> dict[str, Any]:
    """The options that the user gave mitmproxy, as far as they bear on the upstream proxy."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--mode", "-m")
    parser.add_argument("--listen-port", "-p")
    parser.add_argument("--upstream-auth")
    try:
        found = vars(parser.parse_known_args(flags)[0])
    except argparse.ArgumentError as error:
        raise click.UsageError(str(error)) from None
    for setting in found["set"]:
        if setting.startswith("relay_") and "=" not in setting:
            raise click.UsageError(f"Write it as one word: --set {setting}=VALUE")
    given: dict[str, Any] = dict(setting.partition("=")[::2] for setting in found.pop("set"))
    for path in Path(given.get("confdir") or DEFAULT_CONFDIR).expanduser().glob("config.y*ml"):
        given |= optmanager.parse(path.read_text("utf-8"))
    return {name: value for name, value in [*given.items(), *found.items()] if value}


def _upstream_options(given: dict[str, Any]) -> dict[str, str]:
    config = make_config(read_conf(find_conf(given, CHECKOUT)), given)
    options = {**config.conf.values, **given}
    if "mode" in options:
        return {}
    port = str(options.get("listen_port", DEFAULT_PORT))
    proxy = upstream_proxy(config.home, int(port) if port.isdecimal() else 0, os.environ)
    if proxy is None:
        return {}
    show(f"Going out through {proxy}, from HTTPS_PROXY.")
    ours = {"mode": f"upstream:{proxy}"}
    if proxy.user:
        ours["upstream_auth"] = f"{proxy.user}:{proxy.password}"
    # A proxy that decrypts has a CA of its own, which the user has already told Codex to trust.
    trusted = os.environ.get("CODEX_CA_CERTIFICATE") or os.environ.get("SSL_CERT_FILE")
    if trusted and not {_TRUSTED, "ssl_verify_upstream_trusted_confdir"} & options.keys():
        ours[_TRUSTED] = bundle(config.home, certifi.where(), trusted)
    return {name: value for name, value in ours.items() if name not in options}
