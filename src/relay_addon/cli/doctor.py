"""`doctor`: each check of the set-up, with its fix. It changes nothing and asks no provider."""

import asyncio
import os
import platform
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
lazy from mitmproxy import addons, master, options

from relay_addon.cli.bundles import certificates
from relay_addon.cli.codex import MEND_OVERRIDE, background_servers, overrides
from relay_addon.cli.screen import counted, show
from relay_addon.cli.stored import open_store
from relay_addon.cli.upstream import Proxy, proxy_in, upstream_proxy, usable_proxy_in
from relay_addon.cli.variables import covers_provider, direct_hosts
from relay_addon.cli.whereabouts import Whereabouts, listening, locate, planned_relay
from relay_addon.config import KEYS, Conf, check_keys, make_config
from relay_addon.escapes import one_line
from relay_addon.home import combo_secret
from relay_addon.presence import LOOPBACK, live_relay, live_relays
from relay_addon.routing import enrolment
from relay_addon.routing.enrolment import Enrolment, EnrolmentError
from relay_addon.settings import shown
from relay_addon.store import StoreError

OK, NOTE, PROBLEM = "ok", "note", "PROBLEM"
_USE_RELAY = 'Use `context-relay exec -- codex`, or run: eval "$(context-relay env)"'
_REINSTALL = "Install Context Relay again, in an environment of its own with Python 3.15 or newer."
_REBUILD = "Install Context Relay again, with a Python that can `import compression.zstd`."


class Finding(NamedTuple):
    verdict: str
    text: str
    fix: str = ""


type Check = Callable[[Whereabouts], Iterator[Finding]]


def examine() -> bool:
    """Whether all is well."""
    where, well = _whereabouts(), True
    for subject, check in _CHECKS.items():
        for finding in _findings(check, where):
            show(one_line(f"{finding.verdict:<8}{subject:<14}{finding.text}"))
            if finding.fix:
                show(one_line(f"{'':<22}Fix: {finding.fix}"))
            well &= finding.verdict != PROBLEM
    return well


def _whereabouts() -> Whereabouts:
    """With a broken `mitm.conf`, the other checks go on from the defaults."""
    try:
        return locate()
    except ValueError:
        config = make_config(Conf(), {})
        live = live_relay(config.home)
        return Whereabouts(config, live or planned_relay(config), live is not None)


def _findings(check: Check, where: Whereabouts) -> Iterator[Finding]:
    try:
        yield from check(where)
    except (ValueError, OSError, ImportError) as error:
        yield Finding(PROBLEM, str(error), "Correct that, then run doctor again.")


def _python(_: Whereabouts) -> Iterator[Finding]:
    """An older Python cannot install this package, but a new one may be built without zstd."""
    python = f"{platform.python_version()}, {sys.executable}"
    if find_spec("_zstd"):
        yield Finding(OK, python)
    else:
        yield Finding(PROBLEM, f"{python} was built without zstd, which Codex sends.", _REBUILD)


def _mitmproxy(_: Whereabouts) -> Iterator[Finding]:
    version = metadata.version("mitmproxy")
    needed = next(r for r in metadata.requires("context-relay") or () if r.startswith("mitmproxy"))
    if needed == f"mitmproxy=={version}":
        yield Finding(OK, version)
    else:
        yield Finding(PROBLEM, f"{version} is installed, but the relay needs {needed}.", _REINSTALL)


def _config(_: Whereabouts) -> Iterator[Finding]:
    config = locate().config
    enrolment.check_combos(config.home, config.combos)
    # Another script may declare options of its own.
    if config.conf.values.keys() - KEYS and "scripts" not in config.conf.values:
        check_keys(config.conf, asyncio.run(_mitmproxy_options()))
    yield Finding(OK, str(config.conf.path or f"the defaults; no mitm.conf in {config.home}"))


async def _mitmproxy_options() -> set[str]:
    proxy = master.Master(options.Options())
    proxy.addons.add(*addons.default_addons())
    return set(proxy.options.keys())


def _port(where: Whereabouts) -> Iterator[Finding]:
    relay = where.relay
    if where.running:
        yield Finding(OK, f"the relay is listening on {relay.address} (process {relay.pid})")
    elif listening(relay.host, relay.port):
        yield Finding(
            PROBLEM,
            f"Another program is listening on {relay.address}, so `run` cannot start.",
            "Stop it, set listen_port in mitm.conf, or use `exec`, which finds a free port.",
        )
    else:
        yield Finding(OK, f"{relay.address} is free; no relay is running")


def _ca(where: Whereabouts) -> Iterator[Finding]:
    path = Path(where.relay.ca)
    key = path.with_name("mitmproxy-ca.pem")
    renew = f"Delete {path.with_name('mitmproxy-ca*')} and start the relay, which makes a new CA."
    found = certificates(str(path))
    if not path.exists() and not key.exists() and not where.running:
        yield Finding(NOTE, f"{path} does not exist yet.", "Start the relay, which makes it.")
    elif not found or found[0] not in certificates(str(key)):
        yield Finding(PROBLEM, f"{path} is missing or is not the certificate in {key.name}.", renew)
    elif x509.load_pem_x509_certificate(found[0]).not_valid_after_utc < datetime.now(UTC):
        yield Finding(PROBLEM, f"{path} has expired.", renew)
    elif os.name == "posix" and key.stat().st_mode & 0o077:
        fix = f"chmod 600 {shlex.quote(str(key))}"
        yield Finding(PROBLEM, f"Other users can read the CA's key, {key}.", fix)
    else:
        yield Finding(OK, str(path))


def _proxy(where: Whereabouts) -> Iterator[Finding]:
    home, proxy = where.config.home, proxy_in(os.environ)
    if proxy is None:
        yield Finding(NOTE, "Not set, so a plain `codex` here bypasses the relay.", _USE_RELAY)
    elif any(proxy.leads_to(relay) for relay in live_relays(home)):
        faults = [Finding(PROBLEM, fault, _USE_RELAY) for fault in _shell_faults(where, proxy)]
        yield from faults or [Finding(OK, f"{proxy} is the relay")]
    elif proxy.host in LOOPBACK and not listening(proxy.host, proxy.port):
        fix = _USE_RELAY if where.running else "Start it with `context-relay run`, or unset it."
        yield Finding(PROBLEM, f"Nothing is listening at {proxy}.", fix)
    elif upstream_proxy(home, where.relay.port, os.environ):
        text = f"{proxy} is not the relay; `run` and `exec` take it as their upstream proxy."
        yield Finding(NOTE, text, _USE_RELAY)


def _shell_faults(where: Whereabouts, proxy: Proxy) -> Iterator[str]:
    trusted = os.environ.get("CODEX_CA_CERTIFICATE") or os.environ.get("SSL_CERT_FILE")
    if not set(certificates(where.relay.ca)) & set(certificates(trusted)):
        yield "It names the relay, but CODEX_CA_CERTIFICATE does not hold the relay's CA."
    for host in filter(covers_provider, direct_hosts(os.environ)):
        yield f"NO_PROXY holds {host}, which takes Codex round the relay."
    if proxy.user and proxy.user not in where.relay.combos:
        yield f"It names the combo {proxy.user}, which the relay does not have."
    elif proxy.user and proxy.password != combo_secret(where.config.home):
        yield f"Its secret for the combo {proxy.user} is wrong."


def _codex(where: Whereabouts) -> Iterator[Finding]:
    yield from (Finding(PROBLEM, fault, MEND_OVERRIDE) for fault in overrides(where.relay))
    server = next((s for s in background_servers() if not s.is_updater), None)
    if server is None:
        yield Finding(OK, "no background server is running")
        return
    name = f"background server (process {server.process.pid})"
    proxy = usable_proxy_in(server.environment)
    if proxy and any(proxy.leads_to(relay) for relay in live_relays(where.config.home)):
        yield Finding(OK, f"the {name} goes through the relay")
    else:
        yield Finding(
            PROBLEM,
            f"The {name} bypasses the relay, and so does a plain `codex`.",
            "Use `context-relay exec -- codex`, or stop it with: codex app-server daemon stop",
        )


def _store(where: Whereabouts) -> Iterator[Finding]:
    with open_store(where.relay.db) as store:
        if store is None:
            yield Finding(OK, f"{where.relay.db} will be made on first use")
            return
        try:
            store.connection.check()
            sessions = counted(len(store.sessions()), "session")
            yield Finding(OK, f"{shown(where.relay.db)}, {sessions}")
        except StoreError as error:
            fix = (
                "Move the file away, or erase it with: context-relay forget --all"
                if error.damaged
                else "Mend that cause, or set relay_db in mitm.conf to another store."
            )
            yield Finding(PROBLEM, str(error), fix)


def _accounts(where: Whereabouts) -> Iterator[Finding]:
    accounts = enrolment.enrolled(where.config.home)
    yield from map(_account, accounts) if accounts else [Finding(OK, "none enrolled")]


def _account(account: Enrolment) -> Finding:
    name, folder = account.name, Path(account.codex_home)
    well = Finding(OK, f"{name}: {account.label}")
    if account.api_key:
        return well
    sign_in = f"CODEX_HOME={shlex.quote(str(folder))} codex login"
    anew = f"context-relay accounts remove {name}, then add it again."
    try:
        login = enrolment.read_login(folder)
    except EnrolmentError as error:
        return Finding(PROBLEM, f"{name}: {error}", sign_in)
    if folder == enrolment.active_codex_home():
        return Finding(PROBLEM, f"{name}: {folder} is now your active Codex home.", anew)
    if login.account.id != account.account_id:
        return Finding(PROBLEM, f"{name}: {folder} now holds another account.", anew)
    if not login.refresh_token and login.expires_at and login.expires_at < time.time():
        return Finding(PROBLEM, f"{name}: the login has expired and cannot be refreshed.", sign_in)
    return well


_CHECKS: dict[str, Check] = {
    "Python": _python,
    "mitmproxy": _mitmproxy,
    "Config": _config,
    "Port": _port,
    "CA": _ca,
    "HTTPS_PROXY": _proxy,
    "Codex": _codex,
    "Store": _store,
    "Accounts": _accounts,
}
