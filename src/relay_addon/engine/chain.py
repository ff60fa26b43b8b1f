"""A socket's history. Its frames hold only what is new, and name the response that they follow."""

from collections.abc import Collection, Sequence

from msgspec import Raw

from relay_addon import journal
from relay_addon.engine.turn import Edits
from relay_addon.protocols.body import Body, raw
from relay_addon.protocols.reply import Reply

MAX_HELD = 64 * 2**20
"""Bytes of history that all sockets together may hold."""


class Chain:
    def __init__(self) -> None:
        self.edits = Edits()
        """How the provider's copy of this history differs from the client's."""
        self.size = 0
        self._items: list[Raw] = []
        self._response_id = ""
        self._whole = False

    def resolve(self, frame: Body) -> Body:
        """The frame with the history before it. It stays partial if some of that is unknown."""
        if not self._response_id or frame.text("previous_response_id") != self._response_id:
            return frame
        # Copies, since an item would otherwise keep its whole frame alive, tools and all.
        history = frame.with_items([*self._items, *(item.copy() for item in frame.items)])
        return history.without("previous_response_id") if self._whole else history

    def advance(self, history: Body, reply: Reply, edits: Edits) -> None:
        self._hold([*history.items, *map(raw, reply.items)])
        self._response_id, self._whole, self.edits = reply.id, not history.is_partial, edits

    def shed(self) -> None:
        """Let go of the older half. The newer is what a summary needs."""
        kept: list[Raw] = []
        room = min(self.size, MAX_HELD) // 2
        for item in reversed(self._items):
            room -= len(item)
            if room < 0:
                break
            kept.append(item.copy())
        self._hold(kept[::-1])
        self._whole = False

    def _hold(self, items: Sequence[Raw]) -> None:
        self._items = list(items)
        self.size = sum(map(len, items))


def keep_within_limit(chains: Collection[Chain]) -> None:
    while sum(chain.size for chain in chains) > MAX_HELD:
        journal.warn(
            f"The open sockets' histories exceed {MAX_HELD // 2**20} MB, so the oldest part of the "
            "largest is let go. The client is asked for it again when a handoff needs it."
        )
        max(chains, key=lambda chain: chain.size).shed()
