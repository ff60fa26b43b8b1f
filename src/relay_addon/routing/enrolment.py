"""Enrolled accounts: one private file each in `relay_home`, with a key or a Codex home's path."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from relay_addon.home import make_private, write_private
from relay_addon.protocols.documents import load, number, text
from relay_addon.providers import CODEX, OPENAI
from relay_addon.providers.base import Account
from relay_addon.providers.codex import claims
from relay_addon.settings import CLIENT, NAME, NAME_RULE, Combo, SettingError

_HEADER_SAFE = re.compile(r"[!-~]*")


class EnrolmentError(ValueError):
    """The message names the cause and, where there is one, the fix."""


class HalfWritten(EnrolmentError):
    """Codex rewrites `auth.json` in place, so a reader may see only the start of it."""


class Enrolment(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    account_id: str
    label: str
    codex_home: str = ""
    api_key: str = ""
    model: str = ""
    """For a key: the model to ask for instead of the client's."""

    def __repr__(self) -> str:
        return f"Enrolment({self.name})"


class Login(NamedTuple):
    """A Codex home's `auth.json` at one moment."""

    account: Account
    document: dict[str, Any]

    @property
    def refresh_token(self) -> str:
        return text(self.document, "tokens", "refresh_token")

    @property
    def expires_at(self) -> float | None:
        return number(claims(text(self.document, "tokens", "access_token")), "exp")


def parse_login(document: Any) -> Login | None:
    token, workspace = (text(document, "tokens", key) for key in ("access_token", "account_id"))
    if not token or not _HEADER_SAFE.fullmatch(token + workspace):
        return None
    return Login(CODEX.account(token, workspace), document)


def read_login(codex_home: Path) -> Login:
    path = codex_home / "auth.json"
    try:
        document = load(path.read_bytes())
    except FileNotFoundError:
        raise EnrolmentError(
            f"{codex_home} has no auth.json. Sign in there; if Codex keeps the login in the "
            'keyring, first set cli_auth_credentials_store = "file" in its config.toml.'
        ) from None
    except OSError as error:
        raise EnrolmentError(f"{path} cannot be read: {error.strerror}.") from None
    if document is None:
        raise HalfWritten(f"{path} is not complete JSON.")
    if (login := parse_login(document)) is None:
        raise EnrolmentError(f"{path} holds no ChatGPT login.")
    return login


def active_codex_home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser().resolve()


def find(home: Path, name: str) -> Enrolment | None:
    path = _file(home, name)
    try:
        return msgspec.json.decode(path.read_bytes(), type=Enrolment)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise EnrolmentError(f"{path} cannot be read ({error}). Remove {name}, then add it again.")  # noqa: B904


def enrolled(home: Path) -> list[Enrolment]:
    names = sorted(path.stem for path in (home / "accounts").glob("*.json"))
    return [found for name in names if (found := find(home, name))]


def check_name(home: Path, name: str) -> None:
    if name == CLIENT:
        raise EnrolmentError(f"The name {CLIENT} stands for the token that the client sends.")
    if _file(home, name).exists():
        raise EnrolmentError(f"An account named {name} is already enrolled.")


def add_login(home: Path, name: str, codex_home: Path) -> Enrolment:
    codex_home = codex_home.expanduser().resolve()
    active = active_codex_home()
    if (codex_home / "auth.json").resolve() == (active / "auth.json").resolve():
        raise EnrolmentError(
            f"{codex_home} is your active Codex home, whose login only Codex may refresh. "
            f"Write {CLIENT} in the combo instead."
        )
    login = read_login(codex_home)
    if login.refresh_token and login.refresh_token == _refresh_token_in(active):
        raise EnrolmentError(
            f"{codex_home} holds a copy of your active Codex login; refreshing it would sign "
            f"Codex out. Write {CLIENT} in the combo, or sign in afresh in that home."
        )
    return _add(home, Enrolment(name, login.account.id, login.account.label, str(codex_home)))


def add_key(home: Path, name: str, key: str, model: str = "") -> Enrolment:
    key = key.strip()
    if not key:
        raise EnrolmentError("The API key is empty.")
    if not _HEADER_SAFE.fullmatch(key):
        raise EnrolmentError("The API key holds a space, a line break or a non-ASCII character.")
    if re.match(r"""["']|\w*_KEY=""", key):
        raise EnrolmentError("Give the API key alone, with no quotes and no NAME= before it.")
    account = OPENAI.account(key)
    return _add(home, Enrolment(name, account.id, account.label, api_key=key, model=model))


def remove(home: Path, name: str) -> None:
    try:
        _file(home, name).unlink()
    except FileNotFoundError:
        raise EnrolmentError(f"No account named {name} is enrolled.") from None


def check_combos(home: Path, combos: Mapping[str, Combo]) -> None:
    for combo in combos.values():
        for name in combo.accounts:
            if name != CLIENT and not (NAME.fullmatch(name) and _file(home, name).exists()):
                raise SettingError(
                    f"combo {combo.name}: the account {name} is not enrolled. "
                    f"Enrol it with: context-relay accounts add {name}"
                )


def _refresh_token_in(codex_home: Path) -> str:
    try:
        return read_login(codex_home).refresh_token
    except EnrolmentError:
        return ""


def _add(home: Path, new: Enrolment) -> Enrolment:
    check_name(home, new.name)
    for other in enrolled(home):
        if other.account_id == new.account_id:
            raise EnrolmentError(f"That account is already enrolled, as {other.name}.")
    make_private(make_private(home) / "accounts")
    write_private(_file(home, new.name), msgspec.json.encode(new), replace=False)
    return new


def _file(home: Path, name: str) -> Path:
    if not NAME.fullmatch(name):
        raise EnrolmentError(f"{name!r} cannot be an account's name. {NAME_RULE}")
    return home / "accounts" / f"{name}.json"
