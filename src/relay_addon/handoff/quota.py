"""What is known of an account's quota."""

from msgspec import Struct

PLAN = "codex"
"""The limit that all models share. One model may have an allowance of its own beside it."""
CUTOFF = 95
"""From this percentage on, no quota is spent on a summary."""
RECHECK = 60
"""Seconds between two questions about one account's quota."""


class Window(Struct, frozen=True):
    used: float
    """In percent."""
    seconds: int | None = None
    resets_at: float | None = None

    @property
    def name(self) -> str:
        if not self.seconds:
            return "current"
        if self.seconds == 7 * 86400:
            return "weekly"
        size, unit = next(u for u in _UNITS if self.seconds % u[0] == 0)
        return f"{self.seconds // size}{unit}"


_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))


class Quota(Struct, frozen=True):
    """One reading of one limit. No windows means unknown, not 0%."""

    windows: tuple[Window, ...] = ()
    limit: str = PLAN
    model: str = ""
    """The model whose own allowance this is."""
    read_at: float = 0
    refused: bool = False
    """The account has refused a request for this limit, and has served none since."""
    refused_until: float | None = None

    @property
    def fullest(self) -> Window | None:
        return max(self.windows, key=lambda window: window.used, default=None)

    def reached(self, percent: float) -> bool:
        return any(window.used >= percent for window in self.windows)

    @property
    def exhausted(self) -> bool:
        return self.refused or self.reached(100)

    @property
    def returns_at(self) -> float | None:
        """When a spent account is announced to serve again."""
        full = [window.resets_at for window in self.windows if window.used >= 100]
        return max(filter(None, (self.refused_until, *full)), default=None)

    def spent(self, now: float) -> bool:
        # A reset that is unknown, or past by our clock, must not send requests straight back.
        return self.exhausted and now < max(self.returns_at or 0, self.read_at + RECHECK)

    def __str__(self) -> str:
        window = self.fullest
        if window is None:
            return "limit reached" if self.refused else "quota unknown"
        return f"{window.used:g}% of its {window.name} quota"
