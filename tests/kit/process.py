"""The backend in a process of its own, so that a benchmark does not share its interpreter."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from .backend import Backend

_backends = []


def _start(options):
    _backends.append(backend := Backend(**options).start())
    names = "port", "proxy_url", "ca", "tls_url", "plain_url", "summary_url"
    return {"pid": os.getpid(), **{name: getattr(backend, name) for name in names}}


def _call(function, arguments, keywords):
    return function(_backends[0], *arguments, **keywords)


def _update(backend, name, state):
    return backend.accounts[name].update(**state)


class BackendProcess:
    """Has a `Backend`'s addresses. Accounts and requests come back as copies."""

    def __init__(self, *, record=False, strict=False):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        vars(self).update(self._pool.submit(_start, {"record": record, "strict": strict}).result())

    def call(self, function, /, *arguments, **keywords):
        """Run `function(backend, ...)` over there, as in `call(setattr, "on_turn", say("Hi"))`."""
        return self._pool.submit(_call, function, arguments, keywords).result()

    def login(self, name, **state):
        return self.call(Backend.login, name, **state)

    def api_key(self, name, **state):
        return self.call(Backend.api_key, name, **state)

    def update(self, account, **state):
        return self.call(_update, account.name, state)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call(Backend.stop)
        self._pool.shutdown()
