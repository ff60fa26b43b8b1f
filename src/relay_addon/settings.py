"""The options that shape a handoff, parsed once into one value per combo."""

import difflib
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from relay_addon.handoff.quota import CUTOFF
from relay_addon.providers import PROVIDERS

DEFAULT_COMBO = "default"
CLIENT = "client"
OFF = "off"
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
NAME_RULE = "Use up to 64 letters, digits, dots, dashes and underscores."

_OMNIROUTE = {
    "handoffThreshold": "relay_threshold",
    "handoffModel": "relay_model",
    "handoffProviders": "relay_providers",
    "maxMessagesForSummary": "relay_max_messages",
    "relayMode": "relay_mode",
}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class SettingError(ValueError):
    """A setting that cannot be used. The message names it, its value and what is allowed."""


@dataclass(frozen=True)
class Settings:
    threshold: float
    """In percent."""
    model: str | None
    providers: frozenset[str]
    max_messages: int
    mode: str
    ttl: float
    """In seconds."""
    summary_url: str | None


@dataclass(frozen=True)
class Combo:
    name: str
    accounts: tuple[str, ...]
    """In order of priority. Empty for `default`, which uses the client's own token."""
    settings: Settings


def _threshold(value: object) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(%?)", str(value).strip())
    if not match or not float(match[1]):
        raise ValueError(f"it must be above 0 and below {CUTOFF}%, such as 85%, 0.85 or 85.")
    number = float(match[1])
    if number == 1 and not match[2]:
        raise ValueError(f"that may mean 1% or 100%. Write a percentage below {CUTOFF}%.")
    percent = number if match[2] or number > 1 else round(number * 100, 6)
    if percent >= CUTOFF:
        raise ValueError(f"summaries stop at {CUTOFF}%. Use a lower value, above 0.")
    return percent


def _model(value: object) -> str | None:
    if not isinstance(value, str | None):
        raise ValueError("it must be a model's name.")
    return (value or "").strip() or None


def _providers(value: object) -> frozenset[str]:
    entries = value if isinstance(value, list | tuple) else [value]
    names = {name.strip(" []").lower() for entry in entries for name in str(entry).split(",")}
    if not names <= {"", *PROVIDERS}:
        raise ValueError(f"the providers are {' and '.join(PROVIDERS)}.")
    return frozenset(names - {""})


def _max_messages(value: object) -> int:
    if not re.fullmatch(r"-?\d{1,18}", str(value).strip()):
        raise ValueError("it must be a whole number, from 5 to 100.")
    return min(max(int(str(value)), 5), 100)


def _mode(value: object) -> str:
    mode = str(value).strip().lower()
    if mode not in ("standard", "schema-locked"):
        raise ValueError("it must be standard or schema-locked.")
    return mode


def _ttl(value: object) -> float:
    match = re.fullmatch(r"(\d+\.?\d*) ?([smhd])", str(value).strip().lower())
    seconds = float(match[1]) * _SECONDS[match[2]] if match else 0
    if not 0 < seconds <= 3650 * _SECONDS["d"]:
        raise ValueError("it must be a number and s, m, h or d, such as 5h: above 0, to 3650d.")
    return seconds


def _summary_url(value: object) -> str | None:
    text = "" if value is None else str(value).strip()
    if value is False or text.lower() == OFF:
        return OFF
    url = urlsplit(text)
    if text and (url.scheme not in ("http", "https") or not url.hostname or url.port == 0):
        raise ValueError("it must be off or a base URL, such as http://127.0.0.1:11434/v1.")
    return text.rstrip("/").removesuffix("/chat/completions") or None


class Option(NamedTuple):
    default: str | list[str] | None
    parse: Callable[[object], Any]
    help: str


OPTIONS = {
    "relay_threshold": Option("85%", _threshold, "Quota used at which a summary is prepared."),
    "relay_model": Option(None, _model, "Model for summaries. By default the session's own."),
    "relay_providers": Option(["codex"], _providers, "Providers whose quota triggers a summary."),
    "relay_max_messages": Option("30", _max_messages, "Messages that a summary covers, 5 to 100."),
    "relay_mode": Option(
        "standard", _mode, "standard, or schema-locked to summarise without system messages."
    ),
    "relay_ttl": Option("5h", _ttl, "A handoff's life, in s, m, h or d."),
    "relay_summary_url": Option(
        None, _summary_url, "Base URL of a Chat Completions server for summaries, or off."
    ),
}


def parse_option(name: str, value: object) -> Any:
    try:
        return OPTIONS[name].parse(value)
    except ValueError as error:
        raise SettingError(f"{name} is {shown(value)}, but {error}") from None


def parse_settings(values: Mapping[str, object]) -> Settings:
    return Settings(
        **{
            name.removeprefix("relay_"): parse_option(name, values.get(name, option.default))
            for name, option in OPTIONS.items()
        }
    )


def parse_combo(name: object, spec: object, defaults: Mapping[str, object]) -> Combo:
    try:
        if name == DEFAULT_COMBO:
            raise SettingError("that name is taken by the combo that uses the client's own token.")
        if not NAME.fullmatch(str(name)):
            raise SettingError(f"that name cannot go in a proxy URL. {NAME_RULE}")
        if isinstance(spec, list):
            raise SettingError("its list goes on a line of its own, after 'accounts:'.")
        spec = spec if isinstance(spec, Mapping) else {}
        for key in spec:
            if key != "accounts" and key not in OPTIONS:
                raise SettingError(unknown_key(str(key), [*OPTIONS, "accounts"]))
        accounts = spec.get("accounts")
        if not isinstance(accounts, list) or not accounts:
            raise SettingError(
                f"accounts is {shown(accounts or None)}, but it must list one or more names, "
                f"as in accounts: [{CLIENT}, personal]."
            )
        own = {key: value for key, value in spec.items() if value is not None}
        names = tuple(dict.fromkeys(map(str, accounts)))
        return Combo(str(name), names, parse_settings({**defaults, **own}))
    except SettingError as error:
        raise SettingError(f"combo {name}: {error}") from None


def is_ours(key: str) -> bool:
    """Whether the user meant this key for the relay rather than for mitmproxy or another addon."""
    return (
        key.lower().startswith("relay")
        or key in _OMNIROUTE
        or (key != "mode" and f"relay_{key}" in (*OPTIONS, "relay_combos"))
        or bool(difflib.get_close_matches(key.lower(), OPTIONS, cutoff=0.8))
    )


def unknown_key(key: str, known: Collection[str]) -> str:
    if key in _OMNIROUTE:
        return f"{key} is OmniRoute's name. Here it is {_OMNIROUTE[key]}."
    nearest = difflib.get_close_matches(key.lower(), known, 1)
    return f"{key} is not an option here." + (f" Did you mean {nearest[0]}?" if nearest else "")


def shown(value: object) -> str:
    """A value as an error may quote it: without a URL's password."""
    text = "empty" if value in (None, "") else str(value)
    return re.sub(
        r"(?<=://)([^/:@]*):.*@", r"\1:***@", re.sub(r"password=[^&]*", "password=***", text)
    )
