"""`accounts`: enrol, list and remove the accounts that combos use."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import click

from relay_addon.cli.child import run_child
from relay_addon.cli.screen import note, show
from relay_addon.config import Config, load_config
from relay_addon.home import make_private
from relay_addon.routing import enrolment
from relay_addon.routing.enrolment import Enrolment, EnrolmentError
from relay_addon.settings import CLIENT
lazy from relay_addon.cli.tables import show_table

_MAX_KEY = 4096


def add_account(name: str, codex_home: Path | None, key_on_stdin: bool, model: str) -> None:
    config = load_config()
    enrolment.check_name(config.home, name)
    if key_on_stdin:
        added = enrolment.add_key(config.home, name, _read_key(), model)
    elif codex_home:
        added = enrolment.add_login(config.home, name, codex_home)
    else:
        added = _sign_in(config.home, name)
    show(f"Enrolled {name}: {added.label}.")
    if not _combos_with(config, name):
        show(f"To use it, name it in a combo in {config.conf.path or config.home / 'mitm.conf'}:")
        show(f"  relay_combos:\n    work:\n      accounts: [{CLIENT}, {name}]")


def show_accounts() -> None:
    def row(account: Enrolment) -> list[str]:
        key = f"API key, model {account.model}" if account.model else "API key"
        combos = ", ".join(_combos_with(config, account.name)) or "none"
        return [account.name, account.label, combos, account.codex_home or key]

    config = load_config()
    if accounts := enrolment.enrolled(config.home):
        show_table(["Name", "Account", "Combos", "Credential"], map(row, accounts))
    else:
        show("No accounts are enrolled. Add one with: context-relay accounts add NAME")


def remove_account(name: str) -> None:
    config = load_config()
    try:
        found = enrolment.find(config.home, name)
    except EnrolmentError:
        found = None  # A damaged enrolment must still be removable.
    enrolment.remove(config.home, name)
    if found and Path(found.codex_home).parent == (config.home / "logins").resolve():
        shutil.rmtree(found.codex_home, ignore_errors=True)
    show(f"Removed {name}.")
    for combo in _combos_with(config, name):
        note(f"Combo {combo} still names {name}; the relay will not start until that is mended.")


def _combos_with(config: Config, name: str) -> list[str]:
    return [combo.name for combo in config.combos.values() if name in combo.accounts]


def _read_key() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("API key", "", hide_input=True, show_default=False, err=True))
    key = sys.stdin.buffer.read(_MAX_KEY + 1)
    if len(key) > _MAX_KEY:
        raise EnrolmentError(f"Standard input holds over {_MAX_KEY} bytes, so it is no API key.")
    return key.decode("utf-8-sig", errors="replace")


def _sign_in(home: Path, name: str) -> Enrolment:
    program = shutil.which("codex")
    if program is None:
        raise EnrolmentError("codex is not on PATH. Install it, or give --codex-home DIR.")
    logins = make_private(make_private(home) / "logins")
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=logins))
    try:
        # The relay cannot read a keyring.
        (folder / "config.toml").write_text('cli_auth_credentials_store = "file"\n')
        if status := run_child([program, "login"], {**os.environ, "CODEX_HOME": str(folder)}):
            raise EnrolmentError(f"codex login ended with status {status}; nothing was enrolled.")
        return enrolment.add_login(home, name, folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
