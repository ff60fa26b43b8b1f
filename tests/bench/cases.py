"""The kinds of turn that are measured."""

from pathlib import Path
from typing import NamedTuple

from tests.bench.bodies import SIZES

HANDOFF_STATES = ("summarising", "switch", "kept block")


class Case(NamedTuple):
    """On a socket, `size` is the history in the first frame; each later one adds a message."""

    transport: str
    size: str
    zstd: bool = False
    reply: str = "burst"
    sessions: int = 1
    state: str = "calm"
    rollouts: Path | None = None

    def __str__(self):
        body = self.size + " zstd" * self.zstd + " real" * bool(self.rollouts)
        return f"{self.state}, {self.transport}, {body}, {self.reply}, ×{self.sessions}"

    @property
    def on_socket(self):
        return self.transport == "WebSocket"

    @property
    def turns(self):
        """For each session in a round: enough to be steady, and few enough for many rounds."""
        if self.reply == "paced":
            return 1
        if self.sessions > 1:
            return 1 if self.on_socket else 2
        return 12 if self.on_socket else {"20 KB": 24, "400 KB": 16, "4 MB": 4}[self.size]


def all_cases(rollouts):
    """A "kept block" case is a whole handoff, and gives figures for all of its states."""
    cases = [Case("HTTP/1", size, zstd) for size in SIZES for zstd in (False, True)]
    cases += [Case("h2", size, zstd) for size in SIZES for zstd in (False, True)]
    cases += [
        Case("HTTP/1", "20 KB", reply="paced"),
        Case("h2", "400 KB", zstd=True, reply="paced"),
        Case("HTTP/1", "400 KB", reply="short"),
        Case("h2", "400 KB", zstd=True, reply="short"),
        Case("WebSocket", "20 KB", reply="short"),
        Case("HTTP/1", "400 KB", sessions=32),
        Case("h2", "400 KB", zstd=True, sessions=32),
        *(Case("WebSocket", "20 KB", reply="paced", sessions=count) for count in (1, 8, 32)),
        *(Case("WebSocket", "20 KB", sessions=count) for count in (1, 32)),
        Case("h2", "400 KB", zstd=True, state="combo"),
        Case("WebSocket", "20 KB", state="combo"),
    ]
    for size in ("400 KB", "4 MB"):
        cases += [
            Case("HTTP/1", size, state="kept block"),
            Case("h2", size, zstd=True, state="kept block"),
            Case("WebSocket", size, state="kept block"),
        ]
        if rollouts:
            cases += [
                Case("HTTP/1", size, rollouts=rollouts),
                Case("h2", size, zstd=True, rollouts=rollouts),
                Case("h2", size, zstd=True, state="kept block", rollouts=rollouts),
            ]
    return cases
