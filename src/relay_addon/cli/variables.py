"""The variables that send a client through the relay."""

import re
from collections.abc import Mapping
from pathlib import Path

import click

from relay_addon.cli.bundles import bundle, roots
from relay_addon.home import combo_secret
from relay_addon.presence import LOOPBACK, Relay
from relay_addon.providers import PROVIDERS, provider_at
from relay_addon.settings import DEFAULT_COMBO

CA_VARIABLES = ("CODEX_CA_CERTIFICATE", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE")


def check_combo(combo: str | None, relay: Relay) -> None:
    if combo is not None and combo not in relay.combos:
        known = ", ".join(relay.combos)
        raise click.ClickException(
            f"The running relay has no combo named {combo}, only: {known}. "
            "If mitm.conf has gained it since, restart the relay."
            if relay.pid
            else f"mitm.conf has no combo named {combo}, only: {known}."
        )


def client_variables(
    home: Path, relay: Relay, combo: str | None, all_clients: bool, current: Mapping[str, str]
) -> dict[str, str]:
    """What is in `current` is kept where it can be: hosts to reach directly, and CAs."""
    check_combo(combo, relay)
    user = "" if combo in (None, DEFAULT_COMBO) else f"{combo}:{combo_secret(home)}@"
    direct = [host for host in direct_hosts(current) if not covers_provider(host)]
    variables = {
        "HTTPS_PROXY": f"http://{user}{relay.address}",
        "NO_PROXY": ",".join(dict.fromkeys([*direct, *LOOPBACK])),
    }
    # Many programs prefer the lower-case name, and would go round the relay.
    variables |= {name.lower(): v for name, v in variables.items() if name.lower() in set(current)}
    codex_cas = current.get("CODEX_CA_CERTIFICATE")
    if all_clients:
        codex_cas = codex_cas or current.get("SSL_CERT_FILE")  # Codex's own second choice.
    variables["CODEX_CA_CERTIFICATE"] = bundle(home, relay.ca, codex_cas)
    if all_clients:
        node_cas = current.get("NODE_EXTRA_CA_CERTS")
        variables["NODE_EXTRA_CA_CERTS"] = bundle(home, relay.ca, node_cas)
        variables["SSL_CERT_FILE"] = bundle(home, relay.ca, roots())
    return variables


def direct_hosts(environment: Mapping[str, str]) -> list[str]:
    listed = f"{environment.get('NO_PROXY', '')},{environment.get('no_proxy', '')}"
    return re.findall(r"[^,\s]+", listed)


def covers_provider(entry: str) -> bool:
    """Whether this entry of NO_PROXY would take a provider's traffic round the relay."""
    domain = entry.lower().removesuffix(":443").lstrip("*.")
    hosts = (f".{provider.host}" for provider in PROVIDERS.values())
    return entry == "*" or bool(provider_at(domain)) or any(h.endswith(f".{domain}") for h in hosts)
