"""`context-relay exec` as the whole set-up. The fake backend plays a company's proxy."""

import json
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.cli.user import COMBO, need, refusal, user  # noqa: F401
from tests.kit import BIN, CODEX, UNRELATED_HOST, Gate, say, shell, wait_until
from tests.kit.codex import read_events

# ruff: noqa: F811

WAITER = ["exec", "--", "sh", "-c", 'echo "$HTTPS_PROXY"; read line']
FETCH = f"import urllib.request as r; print(r.urlopen('https://{UNRELATED_HOST}').read().decode())"
TURN = ["codex", "exec", "--json", "--skip-git-repo-check"]


@pytest.fixture(autouse=True)
def configured(user):
    user.configure()


@pytest.fixture
def signed_in(user, backend, codex):
    """Codex's home on account a, with no variable but its own."""
    program = codex(backend, backend.login("a"))
    user.env["CODEX_HOME"] = str(program.home)
    return program


def configure_codex(program, text):
    path = program.home / "config.toml"
    path.write_text(path.read_text() + text)


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_the_screen_and_the_status_are_the_commands_and_the_relay_leaves_after_it(user):
    process = user.start("exec", "--", "sh", "-c", "echo out; echo err >&2; cat; exit 7")
    assert process.stdout.readline() == "out\n"
    (relay,) = user.relays
    assert process.communicate("typed") == ("typed", "err\n")
    assert process.returncode == 7
    wait_until(lambda: has_ended(relay.pid))
    log = user.home / "relay.log"
    assert "Context Relay is listening" in log.read_text()
    assert log.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP"])
def test_signals_reach_the_command(user, name):
    script = f"import signal as s; s.signal(s.SIG{name}, lambda *_: exit(5)); print(); input()"
    process = user.start("exec", "--", sys.executable, "-c", script)
    process.stdout.readline()
    process.send_signal(signal.Signals[f"SIG{name}"])
    assert process.wait(20) == 5


def test_statuses_are_a_shells(user):
    assert user("exec", "--", "no-such-program").returncode == 127
    assert user("exec", "--", str(user.ca)).returncode == 126
    assert not (user.home / "relay.log").exists()
    assert user("exec", "--", "sh", "-c", "kill -TERM $$").returncode == 128 + signal.SIGTERM


@pytest.mark.parametrize("first", [0, 1])
def test_two_at_once_share_a_relay_whichever_ends_first(user, backend, client, first):
    both = [user.start(*WAITER) for _ in range(2)]
    assert {process.stdout.readline().strip() for process in both} == {user.proxy_url}
    (relay,) = user.relays
    both[first].communicate("\n")
    assert client(user, backend.login("a")).run("Hello").clean
    assert user("exec", "--", "printenv", "HTTPS_PROXY").stdout.strip() == user.proxy_url
    assert user.relays == [relay]
    both[1 - first].kill()
    wait_until(lambda: has_ended(relay.pid))


def test_a_relay_that_was_running_is_used_and_left_running(user):
    process = user.run_relay()
    assert user("exec", "--", "printenv", "HTTPS_PROXY").stdout.strip() == user.proxy_url
    assert [relay.pid for relay in user.relays] == [process.pid]
    assert not (user.home / "relay.log").exists()


def test_a_taken_port_and_a_folder_of_somebody_elses_do_no_harm(user):
    (user.folder / "click.py").write_text("raise SystemExit('imported from the current folder')")
    (user.folder / "mitm.conf").write_text("relay_threshold: 200%")
    with socket.create_server(("127.0.0.1", user.port)):
        done = user("exec", "--", sys.executable, "-c", FETCH)
    assert json.loads(done.stdout) == {"host": UNRELATED_HOST}


def test_a_relay_that_cannot_start_says_why_and_the_command_is_not_run(user):
    user.configure("body_size_limit: lots\n")
    assert "body_size_limit" in refusal(user("exec", "--", "echo", "ran"))


def test_a_relay_that_died_is_reported_and_replaced(user):
    process = user.start(*WAITER)
    process.stdout.readline()
    (relay,) = user.relays
    psutil.Process(relay.pid).kill()
    wait_until(lambda: not user.relays)
    assert user("exec", "--", sys.executable, "-c", FETCH).returncode == 0
    assert "The relay stopped" in process.communicate("\n")[1]


def test_a_proxys_password_is_on_no_command_line(user, backend, client):
    url = backend.proxy_url.replace("//", "//a:walrus@")
    process = user.start(*WAITER, env={"HTTPS_PROXY": url})
    assert "walrus" not in process.stdout.readline()
    assert client(user, backend.login("a")).run("Hello").clean
    assert all(connect.authorization for connect in backend.connects)
    family = psutil.Process(process.pid).children(recursive=True)
    assert user.relays[0].pid in [child.pid for child in family]
    assert "walrus" not in str([child.cmdline() for child in family])
    assert "walrus" not in (user.home / "relay.log").read_text()


def test_a_summary_outlives_codex_and_a_limit_ends_with_the_way_on(user, backend, signed_in):
    a, b = backend.accounts["a"].update(used=88), backend.login("b")
    backend.on_summary = gate = Gate()
    first = user("exec", "--", *TURN, "Write a parser")
    thread_id = read_events(first.stdout).thread_id
    assert "context-relay:" not in first.stderr
    gate.wait()
    (relay,) = user.relays
    assert user.json("handoffs") == []
    gate.release()
    wait_until(lambda: has_ended(relay.pid))
    assert [entry["state"] for entry in user.json("handoffs")] == ["pending"]

    a.spend()
    refused = user("exec", "--", *TURN, "resume", thread_id, "Go on")
    command = f"context-relay exec -- codex --no-daemon resume {thread_id}"
    assert refused.returncode == 1
    assert refused.stderr.splitlines()[-1].endswith(f"run: {command}")
    assert command in (user.home / "relay.log").read_text()
    assert user("exec", "--", "true").stderr == ""
    off_path = {"PATH": user.env["PATH"].replace(str(BIN), "").replace(str(CODEX.parent), "")}
    refused = user("exec", "--", CODEX, *TURN[1:], "resume", thread_id, "Go on", env=off_path)
    assert f"run: {user.program} exec -- {CODEX} --no-daemon resume" in refused.stderr

    signed_in.sign_in(b)
    resumed = user("exec", "--", *TURN, "resume", thread_id, "Go on")
    assert read_events(resumed.stdout).clean
    assert "context-relay:" not in resumed.stderr
    assert (backend.served[-1].account, len(backend.served[-1].blocks)) == (b, 1)


def test_a_proxy_in_codexs_own_env_file_is_no_silent_bypass(user, backend, signed_in):
    dotenv = signed_in.home / ".env"
    dotenv.write_text(f'# The company\'s\nexport HTTPS_PROXY="{backend.proxy_url}"\n')
    assert f"{dotenv} sets HTTPS_PROXY" in refusal(user("exec", "--", *TURN, "Hello"))
    assert f"{dotenv} sets HTTPS_PROXY" in user("doctor").stdout
    assert not backend.requests


def test_a_move_to_an_api_key_is_told_on_exit(user, backend, signed_in):
    user.configure("relay_combos:\n  work:\n    accounts: [client, api]\n")
    api = backend.api_key("api")
    user("accounts", "add", "api", "--api-key-stdin", typed=api.token)
    backend.accounts["a"].spend(after=1)
    backend.script(shell("true"), say())
    done = user("exec", "--combo", "work", "--", *TURN, "Write a parser")
    assert backend.served[-1].account is api
    assert done.returncode == 0
    assert "billed per token" in done.stderr.splitlines()[-1]
    assert "usage limit" not in done.stderr


def test_codexs_commands_get_the_network_but_not_the_secret(user, backend, signed_in):
    user.configure(COMBO)
    configure_codex(
        signed_in,
        "sandbox_workspace_write.network_access = true\n"
        '[shell_environment_policy]\nexclude = ["HIDDEN"]\nset = { MINE = "kept" }\n',
    )
    snapshots = '"$CODEX_HOME"/shell_snapshots/*.sh'
    backend.script(
        shell(f"until cat {snapshots} | grep CODEX_CA_CERT; do sleep 0.05; done 2>/dev/null"),
        shell(f"env; grep -i proxy= {snapshots}"),
        shell(shlex.join([sys.executable, "-c", FETCH])),
        say(),
    )
    own = {"HIDDEN": "walrus", "https_proxy": backend.proxy_url}
    done = user("exec", "--combo", "work", "--", *TURN, "Look", env=own, cwd=signed_in.work)
    assert read_events(done.stdout).clean
    assert [session["combo_name"] for session in user.json("status")["sessions"]] == ["work"]
    seen = backend.served[-1].text
    assert "declare -x" in seen or "export " in seen
    assert "MINE=kept" in seen
    assert "HIDDEN=" not in seen
    assert backend.find(host=UNRELATED_HOST, outcome="completed")
    secret = (user.home / "combo-secret").read_text()
    assert secret not in seen
    stored = (path for path in signed_in.home.rglob("*") if path.is_file())
    assert not [path for path in stored if secret.encode() in path.read_bytes()]


class Terminal:
    """A tmux of the test's own."""

    def __init__(self, user, folder):
        self.env, self.folder = user.env, folder

    def tmux(self, *arguments):
        # Relative, because a socket's path has a short limit.
        command = ["tmux", "-S", "tmux.sock", *arguments]
        done = subprocess.run(
            command, env=self.env, cwd=self.folder, capture_output=True, text=True
        )
        return done.stdout

    def open(self, command):
        self.tmux("new-session", "-d", "-x150", "-y40", f"{command}; echo ended $?; read line")

    @property
    def screen(self):
        return self.tmux("capture-pane", "-pJ")

    def wait_for(self, text):
        wait_until(lambda: text in self.screen, lambda: f"{text!r} in:\n{self.screen}", 90)

    def quit_codex(self):
        self.tmux("send-keys", "/quit")
        # Codex takes keys that come in a burst for a paste, and an Enter among them for a new line.
        self.wait_for("exit Codex")
        self.tmux("send-keys", "Enter")
        self.wait_for("ended 0")


@pytest.fixture
def terminal(user, signed_in):
    need("tmux")
    configure_codex(signed_in, f'[projects."{signed_in.work}"]\ntrust_level = "trusted"\n')
    terminal = Terminal(user, signed_in.work)
    yield terminal
    terminal.tmux("kill-server")
    for server in servers(signed_in):
        server.kill()
    # The server's private copy of Codex is hundreds of megabytes.
    shutil.rmtree(signed_in.home / "packages", ignore_errors=True)


def servers(program):
    files = (program.home / "app-server-daemon").glob("*.pid")
    pids = [json.loads(path.read_text() or "{}").get("pid") for path in files]
    return [psutil.Process(pid) for pid in pids if pid and not has_ended(pid)]


@pytest.mark.parametrize("server_running", [False, True])
def test_the_interactive_codex_goes_through_the_relay(
    user, backend, signed_in, terminal, server_running
):
    if server_running:
        start = [CODEX, "app-server", "daemon", "start"]
        subprocess.run(start, env=signed_in.env, check=True, capture_output=True)
        assert re.search(r"PROBLEM Codex .* bypasses the relay", user("doctor").stdout)
        assert "--no-daemon" in user("exec", "--", "true").stderr
    before = servers(signed_in)
    assert bool(before) == server_running
    backend.on_turn = say("The answer.")

    terminal.open("context-relay exec -- codex Hello")
    terminal.wait_for("The answer.")
    assert "Context Relay" not in terminal.screen
    terminal.quit_codex()

    turn = next(r for r in backend.served if r.turn_metadata["thread_source"] == "user")
    assert turn.thread_id in [session["session_id"] for session in user.json("status")["sessions"]]
    assert servers(signed_in) == before
    wait_until(lambda: not user.relays)


def test_a_server_that_a_wrapper_started_does_not_outlive_the_relay(backend, signed_in, terminal):
    backend.on_turn = say("The answer.")
    terminal.open("context-relay exec -- sh -c 'codex Hello'")
    terminal.wait_for("The answer.")
    started = servers(signed_in)
    assert started
    terminal.quit_codex()
    assert all(has_ended(server.pid) for server in started)


def test_ctrl_c_at_the_terminal_arrives_once_and_spares_the_relay(user, terminal):
    script = user.folder / "count.py"
    script.write_text(
        "import signal\nseen = []\n"
        "signal.signal(signal.SIGINT, lambda *_: (seen.append(1), print('interrupted')))\n"
        f"print('ready'); input(); {FETCH}; print('count', len(seen))"
    )
    terminal.open(f"trap : INT; context-relay exec -- {sys.executable} {script}")
    terminal.wait_for("ready")
    terminal.tmux("send-keys", "C-c")
    terminal.wait_for("interrupted")
    terminal.tmux("send-keys", "Enter")
    terminal.wait_for("ended 0")
    assert "count 1" in terminal.screen
