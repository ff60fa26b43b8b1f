"""The soak's scenes, small."""

import subprocess
import sys

import pytest

from tests.kit import ROOT

from .growth import keeps_growing

QUICK = [f"--quick --only {name}" for name in ("mitmdump", "mitmweb", "thread", "exceptions")]


@pytest.mark.parametrize("flags", [*QUICK, "--kills 4"])
def test_a_scene_finds_no_problem(flags):
    command = [sys.executable, "-m", "tests.soak", *flags.split()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_leak_is_told_from_a_warm_up():
    assert keeps_growing([100 + 10 * wave for wave in range(10)], slack=8)
    assert not keeps_growing([100, 140, 170, 180, 176, 183, 181, 190, 179, 184], slack=8)
