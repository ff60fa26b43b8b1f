"""Fixtures that put all tests of a module on one relay, whose combos are the module's `COMBOS`.

A module takes them with `from tests.kit.sharing import *`. Each test has accounts of its own.
"""

import pytest

from .backend import Backend
from .combos import SharedRelay

__all__ = ["backend", "combo", "logins", "shared"]


@pytest.fixture(scope="module")
def shared(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    with Backend() as backend, SharedRelay(backend, folder, request.module.COMBOS) as relay:
        yield relay


@pytest.fixture
def backend(shared):
    shared.reset()
    yield shared.backend
    print(shared.log)
    assert not shared.backend.crashes
    assert not shared.log_lines("fault in the relay|Traceback")


@pytest.fixture
def combo(shared, backend):
    return shared.combo


@pytest.fixture
def logins(backend):
    return lambda names, **state: [backend.login(name, **state) for name in names]
