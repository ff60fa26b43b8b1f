"""The benchmark gives a figure only for turns that arrived intact and in the state it names."""

import asyncio
import sys

import pytest

from tests.bench import turns
from tests.bench.cases import HANDOFF_STATES, Case
from tests.bench.connections import Broken
from tests.bench.provider import Provider
from tests.bench.targets import Bare, WithRelay

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's CPU clocks")


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


def measure(target, *cases):
    target.start()
    try:
        return [asyncio.run(turns.measure(target, case, quick=True)) for case in cases]
    finally:
        target.stop()


def test_a_handoff_is_measured_in_each_state_on_each_transport(provider, tmp_path):
    cases = [
        Case(transport, "20 KB", zstd=transport == "h2", state="kept block")
        for transport in ("HTTP/1", "h2", "WebSocket")
    ]
    for rows in measure(WithRelay(provider, tmp_path), *cases):
        assert tuple(case.state for case in rows) == HANDOFF_STATES
        assert all(figures[turns.CPU] > 0 for figures in rows.values())


@pytest.mark.parametrize(
    ("addon", "complaint"),
    [
        ("def request(flow): flow.request.content += b' '", "byte for byte"),
        (
            "def responseheaders(flow): flow.response.stream = lambda d: d.replace(b'def', b'')",
            "reply was changed",
        ),
    ],
)
def test_a_proxy_that_changes_bytes_gets_no_figure(provider, tmp_path, addon, complaint):
    target = Bare(provider, tmp_path)
    (tmp_path / "meddler.py").write_text(addon)
    target.mitm.args += ["-s", tmp_path / "meddler.py"]
    with pytest.raises(Broken, match=complaint):
        measure(target, Case("HTTP/1", "20 KB"))
