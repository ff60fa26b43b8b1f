"""The services whose traffic the relay reads. Another provider is one more file and entry."""

from relay_addon.providers.base import Provider
from relay_addon.providers.codex import CODEX
from relay_addon.providers.openai import OPENAI

__all__ = ["CODEX", "OPENAI", "PROVIDERS", "provider_at"]

PROVIDERS: dict[str, Provider] = {provider.name: provider for provider in (CODEX, OPENAI)}


def provider_at(host: str) -> Provider | None:
    return next((p for p in PROVIDERS.values() if p.hosts.fullmatch(host.lower())), None)
