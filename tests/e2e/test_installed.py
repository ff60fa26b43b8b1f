"""Installed as a user would, with no checkout to fall back on. It needs the package registry."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.cli.user import need, user  # noqa: F401
from tests.kit import BIN, ROOT, wait_until

# ruff: noqa: F811

pytestmark = pytest.mark.timeout(900)


def run(*command, **how):
    done = subprocess.run(command, capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Both from a copy of the working tree, so that what is not yet committed is tested too."""
    need("git")
    folder = tmp_path_factory.mktemp("sources")
    tree = folder / "tree"
    shutil.copytree(ROOT / "src", tree / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "relay_addon", "mitm.conf"):
        shutil.copy(ROOT / name, tree)
    git = ["git", "-C", tree, "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *step, env={"PATH": os.environ["PATH"]})
    run(BIN / "uv", "build", "--wheel", "--python", sys.executable, "--out-dir", folder, tree)
    return {"wheel": next(folder.glob("*.whl")), "git": f"git+{tree.as_uri()}"}


def with_pip(source, folder):
    # uv fills the environment from its cache; pip then finds the dependencies met, in seconds.
    run(BIN / "uv", "venv", "--python", sys.executable, folder)
    python = folder / "bin" / "python"
    run(BIN / "uv", "pip", "install", "--python", python, "-r", ROOT / "pyproject.toml")
    run(sys.executable, "-m", "pip", "--python", python, "install", source)
    return folder / "bin"


def with_uv_tool(source, folder):
    places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    run(BIN / "uv", "tool", "install", "--python", sys.executable, source, env=os.environ | places)
    assert [path.name for path in (folder / "bin").iterdir()] == ["context-relay"]
    return folder / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("install", [with_pip, with_uv_tool])
def test_a_handoff_from_any_folder(sources, source, install, user, backend, client, tmp_path):
    user.program = install(sources[source], tmp_path / "installed") / "context-relay"
    theirs = tmp_path / "theirs" / "mitmdump"
    theirs.parent.mkdir()
    theirs.write_text("#!/bin/sh\necho The mitmproxy that the user already had; exit 1\n")
    theirs.chmod(0o755)
    user.env["PATH"] = f"{theirs.parent}{os.pathsep}{os.defpath}"

    process = user.run_relay("-p", str(user.port))
    assert Path(psutil.Process(process.pid).cmdline()[0]).is_relative_to(tmp_path / "installed")
    assert str(ROOT) not in user.run_log.read_text()
    a, b = backend.login("a", used=88), backend.login("b")
    session = client(user, a)
    assert session.run("Write a parser").clean
    wait_until(lambda: user.json("handoffs"), user.run_log.read_text, 60)
    assert session.sign_in(b).resume("Go on").clean
    (block,) = backend.served[-1].blocks
    assert backend.served[-1].account is b
    assert "The work so far." in block
    assert user("doctor").returncode == 0
