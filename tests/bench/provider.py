"""The fake backend as the benchmark uses it: in its own process, keeping each request unread."""

import functools
import itertools

from tests.bench import front
from tests.kit import BackendProcess, say, summary

REPLIES = {
    "burst": {"deltas": 200},
    "paced": {"deltas": 200, "pace": 0.002},
    "short": {"deltas": 2, "pace": 0.002},  # Many of these time the first byte.
}
ANSWER = "".join(f"{word}{n} " for n in range(50) for word in ("the", "né", "def", "完"))
SUMMARY = "The parser is half written."


def _answer(kind, by_account, request):
    return say(ANSWER, **REPLIES[by_account.get(request.account.name, kind)])


def _drain(backend):
    if backend.crashes:
        raise backend.crashes[0]
    requests, backend.requests = backend.requests, []
    return requests


class Provider(BackendProcess):
    def __init__(self):
        super().__init__(record=True, strict=False)
        self.proxy_url, self.tls_url = self.call(front.serve)
        self.call(setattr, "on_summary", summary(SUMMARY))
        self._numbers = itertools.count()
        self.reply("burst")

    def reply(self, kind, **by_account):
        self.call(setattr, "on_turn", functools.partial(_answer, kind, by_account))

    def new_login(self):
        return self.login(f"a{next(self._numbers)}")

    def drain(self):
        """The requests since the last call."""
        return self.call(_drain)
