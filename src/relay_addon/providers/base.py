"""What the relay needs to know of a provider."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from relay_addon.handoff.quota import Quota

type Headers = Mapping[str, str]
"""With names in lower case."""


@dataclass(frozen=True)
class Account:
    """Who pays for a request. Equal for every token of the same account."""

    id: str
    label: str = field(compare=False)
    provider: Provider = field(compare=False)
    credentials: Headers = field(compare=False, repr=False)


def fingerprint(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()[:12]


class Provider(ABC):
    """The defaults suit a provider that has no quota windows, and so never needs a summary."""

    name: str
    host: str
    hosts: re.Pattern[str]
    root: str
    """The path under which the model endpoints are."""
    endpoints: tuple[str, ...]
    usage_path: str | None = None
    bills_per_token = False

    @abstractmethod
    def account(self, token: str, workspace: str = "") -> Account: ...

    def quota_in_headers(self, headers: Headers, now: float) -> Quota | None:
        return None

    def quota_in_event(self, event: object, now: float) -> Quota | None:
        return None

    def quotas_in_usage(self, usage: object, now: float) -> list[Quota]:
        return []

    def summary_request(
        self, model: str, instructions: str, material: str, sealed: Sequence[object]
    ) -> dict[str, object]:
        """The body of a summary call. `sealed` are items that only this account can read."""
        content = [{"type": "input_text", "text": material}]
        return {
            "model": model,
            "instructions": instructions,
            "input": [*sealed, {"type": "message", "role": "user", "content": content}],
            "stream": True,
            "store": False,
        }
