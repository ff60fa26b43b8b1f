"""What the shell offers for combos, accounts and sessions."""

from collections.abc import Callable, Iterable
from contextlib import suppress

lazy from relay_addon.cli.stored import open_store
lazy from relay_addon.cli.whereabouts import locate
lazy from relay_addon.config import load_config
lazy from relay_addon.routing.enrolment import enrolled
lazy from relay_addon.settings import NAME

type Completer = Callable[[object, object, str], list[str]]

_MOST = 100


def _completer(candidates: Callable[[], Iterable[str]]) -> Completer:
    def complete(_context: object, _parameter: object, start: str) -> list[str]:
        # An error would land in the middle of the line being typed.
        with suppress(Exception):
            # A client chooses its session's id, and bash inserts a candidate unquoted.
            return [n for n in candidates() if n.startswith(start) and NAME.fullmatch(n)][:_MOST]
        return []

    return complete


@_completer
def combos() -> Iterable[str]:
    return load_config().combos


@_completer
def accounts() -> Iterable[str]:
    return [account.name for account in enrolled(load_config().home)]


@_completer
def sessions() -> Iterable[str]:
    with open_store(locate().relay.db) as store:
        return dict.fromkeys(s.key.session_id for s in (store.sessions() if store else ()))
