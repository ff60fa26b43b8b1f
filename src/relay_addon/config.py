"""`mitm.conf`: where it is, what it says, and the configuration that results."""

import importlib.util
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.reader import ReaderError

from relay_addon.home import default_home
from relay_addon.settings import (
    DEFAULT_COMBO,
    OPTIONS,
    Combo,
    SettingError,
    is_ours,
    parse_combo,
    parse_option,
    parse_settings,
    shown,
    unknown_key,
)

PLACES = {
    "relay_home": "Folder for the store, enrolled accounts and the combo secret.",
    "relay_db": "The store: a path or a database URL. By default relay.db in relay_home.",
    "relay_conf": "The mitm.conf to read.",
}
KEYS = (*OPTIONS, *PLACES, "relay_combos")
MAX_SIZE = 256 * 1024
# One file serves mitmdump and mitmweb, and each lacks some options of the other.
_OF_ONE_TOOL = re.compile(
    r"(web|console|view|dumper|intercept)_\w+|intercept|flow_detail|keepserving|termlog_verbosity"
)

_above_source = Path(__file__).parents[2]
CHECKOUT = _above_source if (_above_source / "relay_addon").is_file() else None
"""The folder of the entry file when running from a checkout, and None when installed."""


@dataclass(frozen=True)
class Conf:
    """The file's keys that have a value: the relay's own and mitmproxy's."""

    path: Path | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    lines: Mapping[str, int] = field(default_factory=dict)

    @contextmanager
    def at(self, key: str) -> Iterator[None]:
        """Give a SettingError the place of this key."""
        try:
            yield
        except SettingError as error:
            line = f" line {self.lines[key]}" if key in self.lines else ""
            raise SettingError(f"{self.path}{line}: {error}") from None


@dataclass(frozen=True)
class Config:
    conf: Conf
    home: Path
    db: str
    """A PostgreSQL URL, or the absolute path of a SQLite file."""
    combos: Mapping[str, Combo]


def load_config() -> Config:
    """The configuration as the commands see it: no `--set`."""
    return make_config(read_conf(find_conf({}, CHECKOUT)), {})


def find_conf(given: Mapping[str, Any], entry_folder: Path | None) -> Path | None:
    if given.get("relay_conf"):
        return _path(given["relay_conf"], Path())
    folders = (_home(given), entry_folder)
    paths = (folder / "mitm.conf" for folder in folders if folder)
    return next((path for path in paths if path.exists()), None)


def read_conf(path: Path | None) -> Conf:
    if path is None:
        return Conf()
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SIZE + 1)
        if len(content) > MAX_SIZE:
            raise SettingError(f"{path} is larger than {MAX_SIZE // 1024} KB.")
        document = YAML(typ="safe", pure=True).load(content)
        tree = YAML(typ="safe", pure=True).compose(content)
    except OSError as error:
        raise SettingError(f"{path} cannot be read: {error.strerror}.") from None
    except (YAMLError, RecursionError, ValueError) as error:
        number, cause = _fault(error, content)
        line = f" line {number}" if number else ""
        raise SettingError(f"{path}{line} is not valid YAML: {shown(cause)}.") from None
    if document is None:
        return Conf(path)
    if not isinstance(document, dict):
        raise SettingError(f"{path} must hold lines of the form 'name: value'.")
    lines = {str(key.value): key.start_mark.line + 1 for key, _ in tree.value}
    values = {str(key): value for key, value in document.items()}
    conf = Conf(path, {key: value for key, value in values.items() if value is not None}, lines)
    for key, value in values.items():
        with conf.at(key):
            _check(key, value)
    return conf


def _fault(error: Exception, content: bytes) -> tuple[int | None, str]:
    """The line and the cause. For the commonest slips, the parser names a later line."""
    cause = getattr(error, "problem", None) or " ".join(str(error).split())
    if isinstance(error, ReaderError):
        return None, "it is not plain text in UTF-8; save it as that"
    if slip := re.search(rb"(?m)^[ \t]*\w+:(?:(\xc2\xa0)|\S)", content):
        advice = "a no-break space follows the colon" if slip[1] else "put a space after the colon"
        return content.count(b"\n", 0, slip.start()) + 1, advice
    mark = getattr(error, "problem_mark", None)
    return mark and mark.line + 1, cause


def check_keys(conf: Conf, of_mitmproxy: Collection[str]) -> None:
    for name in conf.values:
        if name not in (*KEYS, *of_mitmproxy) and not _OF_ONE_TOOL.fullmatch(name):
            with conf.at(name):
                raise SettingError(unknown_key(name, [*of_mitmproxy, *KEYS]))


def _check(key: str, value: object) -> None:
    if key == "relay_conf":
        raise SettingError("relay_conf names this file, so give it with --set instead.")
    if key not in KEYS and is_ours(key):
        raise SettingError(unknown_key(key, KEYS))
    if value is None:
        return
    if key in OPTIONS:
        parse_option(key, value)
    elif key in PLACES and not isinstance(value, str):
        raise SettingError(f"{key} is {shown(value)}, but it must be a path.")
    elif key == "relay_combos" and not isinstance(value, dict):
        raise SettingError(f"{key} is {shown(value)}, but it must map names to combos.")


def file_options(conf: Conf) -> dict[str, Any]:
    """The file's relay options, with paths taken from the file's own folder."""
    options = {key: value for key, value in conf.values.items() if key in (*OPTIONS, *PLACES)}
    for key in PLACES.keys() & options.keys():
        if conf.path and "://" not in options[key]:
            with conf.at(key):
                options[key] = str(_path(options[key], conf.path.parent))
    return options


def make_config(conf: Conf, given: Mapping[str, Any]) -> Config:
    """`given` holds the options set outside the file, which win."""
    values = {**file_options(conf), **given}
    combos = {DEFAULT_COMBO: Combo(DEFAULT_COMBO, (), parse_settings(values))}
    with conf.at("relay_combos"):
        for name, spec in conf.values.get("relay_combos", {}).items():
            combos[str(name)] = parse_combo(name, spec, values)
    home = _home(values)
    if home.is_file():
        raise SettingError(f"relay_home is {home}, but that is a file and not a folder.")
    return Config(conf, home, _database(values.get("relay_db") or str(home / "relay.db")), combos)


def _home(values: Mapping[str, Any]) -> Path:
    return _path(values["relay_home"], Path()) if values.get("relay_home") else default_home()


def _path(text: str, base: Path) -> Path:
    expanded = os.path.expanduser(os.path.expandvars(text))
    if expanded.startswith(("~", "$")):
        raise SettingError(f"{text} starts with a user or a variable that does not exist.")
    return (base / expanded).absolute()


def _database(text: str) -> str:
    if text.startswith(("postgres://", "postgresql://")):
        if not importlib.util.find_spec("psycopg2"):
            raise SettingError(
                f"relay_db is {shown(text)}, but the PostgreSQL driver is missing. "
                "Install Context Relay with its extra: pip install '.[postgres]'"
            )
        # The driver would cut such a password into pieces, and quote them in its errors.
        if re.search(r"://.*[@/].*@|%(?![0-9A-Fa-f]{2})|%00|password=[^&]*(=|&[^=]*(&|$))", text):
            raise SettingError(
                "relay_db has a bare %, @, /, & or = where a URL allows none, as in a password. "
                "Percent-encode it, or give the password in PGPASSWORD."
            )
        return text
    path = text.removeprefix("sqlite:///")
    if "://" in path or _path(path, Path()).is_dir():
        raise SettingError(
            f"relay_db is {shown(text)}, but it must be a file's path or a postgresql:// URL."
        )
    return str(_path(path, Path()))
