import json
import subprocess
from importlib import metadata

import pytest

from tests.cli.user import COMBO, need, pending, refusal
from tests.kit import message

COMMANDS = ["run", "env", "exec", "status", "handoffs", "preview", "accounts", "forget", "doctor"]


def test_help_lists_every_command_and_version_is_the_packages(user):
    listed = user("--help").stdout.partition("Commands:")[2].split("\n\n")[0]
    assert {line.split()[0] for line in listed.strip().splitlines()} == set(COMMANDS)
    assert user("--version").stdout == f"context-relay {metadata.version('context-relay')}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["statsu"], "statsu"),
        (["status", "--jsno"], "--jsno"),
        (["exec"], "Name a command"),
        (["preview"], "FILE"),
        (["preview", "missing\x1b[2J.jsonl"], r"missing\x1b[2J.jsonl"),
        (["env", "--combo", "nope"], "no combo named nope"),
        (["exec", "--combo", "nope", "--", "true"], "no combo named nope"),
        (["env", "--shell", "csh"], "csh"),
        (["run", "--mode"], "--mode"),
        (["run", "--set", "relay_threshold", "80"], "relay_threshold=VALUE"),
    ],
)
def test_a_mistake_gets_one_line(user, arguments, cause):
    assert cause in refusal(user(*arguments))


@pytest.mark.parametrize("command", ["status", "handoffs", "env", "run", "exec true"])
def test_a_bad_setting_is_named(user, command):
    user.configure("relay_threshold: 97%\n")
    assert "line 2: relay_threshold is 97%" in refusal(user(*command.split()))


@pytest.mark.parametrize("command", ["status", "handoffs", "env", "env --unset", "accounts list"])
def test_looking_creates_nothing(user, command):
    assert user(*command.split()).returncode == 0
    assert not user.home.exists()


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("status", {"mitmproxy", "httpx"}),
        ("handoffs --json", {"mitmproxy", "httpx", "rich"}),
        ("env", {"mitmproxy", "httpx", "rich", "peewee"}),
    ],
)
def test_quick_commands_leave_slow_libraries_alone(user, command, unwanted):
    user.remember("s1", pending())
    report = user(*command.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "click" in imported
    assert not imported & unwanted


def test_a_closed_pipe_is_no_error_message(user):
    user.remember("s1", pending())
    process = user.start("handoffs", "--json")
    process.stdout.close()
    assert process.stderr.read() == ""


def test_preview_prints_the_block(user):
    body = user.folder / "body.json"
    body.write_text(json.dumps({"input": [message("user", "Write a 解析器 \x1b[2J[bold]")]}))
    printed = user("preview", body).stdout
    assert printed.startswith("<context_handoff>")
    assert "Write a 解析器" in printed
    assert "[bold]" in printed
    assert "\x1b" not in printed
    for locale in ({"PYTHONIOENCODING": "latin-1"}, {"LC_ALL": "C", "PYTHONUTF8": "0"}):
        assert user("preview", body, env=locale, encoding="utf-8").stdout == printed


@pytest.mark.parametrize(
    ("line", "offered"),
    [("sta", "status"), ("env --combo w", "work"), ("forget s", "s1")],
)
def test_completion_in_bash(user, line, offered):
    user.configure(COMBO)
    user.remember("s1")
    user.remember("s2; reboot")
    script = f"""eval "$(_CONTEXT_RELAY_COMPLETE=bash_source context-relay)"
        COMP_WORDS=(context-relay {line}); COMP_CWORD={len(line.split())}
        _context_relay_completion context-relay; echo "${{COMPREPLY[@]}}" """
    assert (
        subprocess.check_output(["bash", "-c", script], env=user.env, text=True) == f"{offered}\n"
    )


def test_completion_in_fish_and_zsh(user):
    need("fish")
    need("zsh")
    fish = (
        "_CONTEXT_RELAY_COMPLETE=fish_source context-relay | source; complete -C 'context-relay h'"
    )
    assert subprocess.check_output(["fish", "-c", fish], env=user.env).startswith(b"handoffs")
    zsh = """autoload compinit; compinit -uD
        eval "$(_CONTEXT_RELAY_COMPLETE=zsh_source context-relay)"; echo $_comps[context-relay]"""
    assert b"_context_relay_completion" in subprocess.check_output(["zsh", "-c", zsh], env=user.env)
