"""What the user of a client saw of one turn."""

from dataclasses import dataclass, field


@dataclass
class Result:
    """`errors` and `reconnects` are the messages shown; `events` is all that the client gave."""

    thread_id: str | None = None
    completed: bool = False
    messages: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    reconnects: list = field(default_factory=list)
    events: list = field(default_factory=list, repr=False)
    stderr: str = field(default="", repr=False)

    @property
    def answer(self):
        return self.messages[-1] if self.messages else None

    @property
    def clean(self):
        """The turn completed and nothing went visibly wrong."""
        return self.completed and not self.errors and not self.reconnects
