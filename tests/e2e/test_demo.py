"""What `scripts/demo` runs once it has set up its environment."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import httpx
import psutil
import pytest

from tests.kit import BIN, ROOT, clean_environment


@pytest.fixture
def demo(tmp_path):
    """With no Node on the path, and a temporary folder that it must leave empty."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    env = clean_environment(tmp_path / "user") | {"PATH": str(BIN), "TMPDIR": str(scratch)}
    started = []

    def start(*flags):
        how = {"env": env, "cwd": ROOT, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        started.append(subprocess.Popen([sys.executable, "-m", "tests.demo", *flags], **how))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait(30)
    assert not [*scratch.iterdir()]


def test_it_plays_a_switch_and_prints_the_block(demo):
    process = demo()
    output = process.communicate()[0]
    assert process.returncode == 0
    steps = ["fakes", "relay  Quota.* 88%", "relay  Summary stored", "error  The usage limit"]
    steps += ["relay  Limit hit", "relay  Handoff delivered"]
    assert re.search("(?s:.*)".join(steps), output)
    block = ElementTree.fromstring(output[output.index("<context_handoff>") :])
    assert "CSV export" in block.findtext("session_summary")
    assert "billing/cli.py" in block.findtext("files_changed")
    assert "Document --since" in block.findtext("open_steps")
    assert block.findtext("failing_command/command") == "pytest tests/test_export.py"


def test_web_leaves_mitmweb_open_on_the_rows_that_it_names(demo):
    process = demo("--web")
    directions = next(line for line in process.stdout if "mitmweb is open" in line)
    directions += process.stdout.readline() + process.stdout.readline()
    url = httpx.URL(re.search(r"http://\S+", directions)[0])
    rows = httpx.get(url.copy_with(path="/flows"), trust_env=False).json()
    assert {*re.findall(r"marked (\S+)", directions)} < {row["marked"] for row in rows}
    assert len(re.findall("marked", directions)) == 2
    (relay,) = psutil.Process(process.pid).children()
    process.terminate()
    assert process.wait(30) == 0
    assert not relay.is_running()


def test_it_needs_no_test_tool():
    script = "import sys, tests.demo.__main__; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert not {"pytest", "hypothesis", "openai", "playwright", "psycopg2"} & {*modules}
