import itertools
import os
from contextlib import ExitStack

import httpx
import pytest
from hypothesis import HealthCheck, settings

from tests.kit import CODEX, Backend, Client, Codex, Relay, trusting
from tests.kit.clock import Clock
from tests.kit.combos import start_combo
from tests.kit.postgres import PROGRAMS, Postgres

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def backend():
    with Backend() as backend:
        yield backend
    if backend.crashes:
        raise ExceptionGroup("the fake backend crashed", backend.crashes)


@pytest.fixture(params=["ws", "http"])
def transport(request, backend):
    """Runs the test twice. For "http" the backend answers 426, as the real one may."""
    backend.websocket = request.param == "ws"
    return request.param


@pytest.fixture
def new_folder(tmp_path):
    numbers = itertools.count(1)
    return lambda name: tmp_path / f"{name}-{next(numbers)}"


@pytest.fixture
def clock(new_folder):
    return Clock(new_folder("clock"))


def check_log(relay):
    print(relay.log)
    assert "Traceback" not in relay.log


@pytest.fixture
def make_relay(backend, new_folder):
    """`make_relay(**how)` is a `Relay` that has not started; its log is shown if the test fails."""
    with ExitStack() as stack:

        def make(**how):
            relay = Relay(backend, new_folder("relay"), **how)
            stack.callback(check_log, relay)
            stack.callback(relay.stop)
            return relay

        yield make


@pytest.fixture
def start_relay(make_relay):
    return lambda **how: make_relay(**how).start()


@pytest.fixture
def relay(start_relay):
    return start_relay()


@pytest.fixture
def combo(make_relay):
    """`combo("client", b, key, **how)` is a running `Relay` whose `proxy_url` picks that combo."""
    return lambda *accounts, **how: start_combo(make_relay, accounts, **how)


@pytest.fixture
def client():
    """`client(via, account, **how)` is a `Client`."""
    with ExitStack() as stack:
        yield lambda via, account, **how: stack.enter_context(Client(via, account, **how))


@pytest.fixture
def codex(new_folder):
    """`codex(via, account, **how)` is a `Codex`."""
    if not CODEX.exists():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("Codex is not installed; scripts/test installs it when npm is there")
    return lambda via, account, **how: Codex(via, account, new_folder("codex"), **how)


@pytest.fixture(params=["codex", "client"])
def any_client(request):
    """Runs the test with the real Codex and with the light client."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def http():
    """`http(via, account=None, **how)` is an `httpx.Client` behind that relay or backend."""
    with ExitStack() as stack:

        def make(via, account=None, **how):
            usual = {"proxy": via.proxy_url, "verify": trusting(via.ca), "timeout": 30}
            usual["headers"] = account.headers if account else {}
            return stack.enter_context(httpx.Client(trust_env=False, **usual | how))

        yield make


@pytest.fixture(scope="session")
def postgres():
    if not PROGRAMS:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("PostgreSQL is not installed; on Debian: apt-get install postgresql")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """Runs the test twice, with a `relay_db` that holds nothing yet."""
    if request.param == "sqlite":
        return str(tmp_path / "store" / "relay.db")
    return request.getfixturevalue("postgres").new_database()
