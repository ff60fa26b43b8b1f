"""The relay's options in mitmproxy, and mitm.conf's values for mitmproxy's own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Optional

from mitmproxy import ctx, exceptions, optmanager
from mitmproxy.addonmanager import Loader
from mitmproxy.proxy.mode_specs import ProxyMode, UpstreamMode

from relay_addon.config import (
    KEYS,
    PLACES,
    Conf,
    Config,
    file_options,
    find_conf,
    make_config,
    read_conf,
)
from relay_addon.providers import PROVIDERS
from relay_addon.routing.enrolment import check_combos
from relay_addon.settings import OPTIONS, SettingError, is_ours, shown, unknown_key
from relay_addon.upstream import Network

OURS = (*OPTIONS, *PLACES)
WATCHED = {
    *OURS,
    "mode",
    "upstream_auth",
    "ssl_insecure",
    "ssl_verify_upstream_trusted_ca",
    "ssl_verify_upstream_trusted_confdir",
}


def declare(loader: Loader) -> None:
    for name, option in OPTIONS.items():
        kind: Any = Sequence[str] if isinstance(option.default, list) else Optional[str]  # noqa: UP045
        loader.add_option(name, kind, option.default, option.help)
    for name, description in PLACES.items():
        loader.add_option(name, Optional[str], None, description)  # type: ignore[arg-type]  # noqa: UP045


def is_set(name: str) -> bool:
    """Unlike `has_changed`, also true for an option that was set to its default."""
    return bool(dict(ctx.options.items())[name].value is not optmanager.unset)


def apply_conf(entry_folder: Path | None) -> Conf:
    """Fill in, from mitm.conf, the options that the user has not set otherwise."""
    for name, value in list(ctx.options.deferred.items()):
        if name == "relay_combos":
            raise SettingError("relay_combos can be set in mitm.conf only.")
        if name not in OURS and is_ours(name):
            raise SettingError(unknown_key(name, KEYS))
        if name in OURS and isinstance(value, int | float):  # From mitmproxy's config.yaml.
            ctx.options.deferred[name] = str(value)
    try:
        ctx.options.process_deferred()
    except (exceptions.OptionsError, TypeError) as error:
        raise SettingError(str(error)) from None

    conf = read_conf(find_conf(_our_values(), entry_folder))
    for name, value in {**conf.values, **file_options(conf)}.items():
        if name == "relay_combos" or (name in ctx.options and is_set(name)):
            continue
        with conf.at(name):
            _set(name, value)
    return conf


def _set(name: str, value: Any) -> None:
    if name in ctx.options and isinstance(ctx.options.default(name), list):
        value = [str(entry) for entry in (value if isinstance(value, list) else [value])]
    elif name in OURS:
        value = "off" if value is False else str(value)
    option = dict(ctx.options.items()).get(name)
    if option and option.typespec in (int, Optional[int]) and str(value).isdecimal():  # noqa: UP045
        value = int(value)
    if option and option.choices and value not in option.choices:  # mitmproxy checks only flags.
        allowed = " or ".join(option.choices)
        raise SettingError(f"{name} is {shown(value)}, but it must be {allowed}.")
    try:
        ctx.options.update_defer(**{name: value})
    except (exceptions.OptionsError, TypeError) as error:
        quoted = "" if "auth" in name or "pass" in name else f" is {shown(value)}, but it"
        raise SettingError(f"{name}{quoted} cannot be used: {shown(error)}") from None


def apply_defaults() -> None:
    """Decrypt only the providers' hosts, and keep the log to what a user cares about."""
    hosts = [rf"^(?:{provider.hosts.pattern}):443$" for provider in PROVIDERS.values()]
    ctx.options.allow_hosts = list(dict.fromkeys([*ctx.options.allow_hosts, *hosts]))
    if "flow_detail" in ctx.options and not is_set("flow_detail"):
        ctx.options.flow_detail = 0


def _our_values() -> dict[str, Any]:
    # mitmweb sends None for a field that the user has emptied.
    return {name: value for name in OURS if (value := getattr(ctx.options, name)) is not None}


def current_config(conf: Conf) -> Config:
    config = make_config(conf, _our_values())
    with conf.at("relay_combos"):
        check_combos(config.home, config.combos)
    return config


def current_network() -> Network:
    modes = (ProxyMode.parse(spec) for spec in ctx.options.mode)
    upstream = next((mode for mode in modes if isinstance(mode, UpstreamMode)), None)
    proxy = None
    if upstream:
        host, port = upstream.address
        proxy = f"{upstream.scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    return Network(
        proxy,
        ctx.options.upstream_auth,
        ctx.options.ssl_verify_upstream_trusted_ca,
        ctx.options.ssl_verify_upstream_trusted_confdir,
        ctx.options.ssl_insecure,
    )
