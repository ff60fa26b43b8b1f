"""Someone at a shell, with a home of their own and the fake backend as the only way out."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from relay_addon.handoff.records import Delivery, Handoff, SessionState
from relay_addon.handoff.summary import Summary
from relay_addon.presence import live_relays
from relay_addon.store import Key, Store
from tests.kit import BIN, CODEX, clean_environment, free_port, wait_until
from tests.kit.certificates import mitmproxy_folder

COMBO = "relay_combos:\n  work:\n    accounts: [client]\n"


def need(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def refusal(done):
    """The one line that a mistake gets."""
    assert done.returncode != 0, done
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    assert line.startswith("context-relay: ")
    return line


def pending(text="The work so far.", age=0, life=3600):
    written = time.time() - age
    summary = Summary(text, "Half done.", ("Keep it small.",), ("parser.py",))
    return Handoff("a", summary, 12, "a-model", 85, written, written + life)


def delivered(block="<context_handoff>Carry on.</context_handoff>", handoff=None):
    return Delivery("a", "b", "a hit its limit", block, ("reasoning",) * 2, handoff, time.time())


class User:
    def __init__(self, backend, folder):
        self.folder, self.home, self.port = folder, folder / "relay-home", free_port()
        self.program, self.processes = BIN / "context-relay", []
        self.env = clean_environment(folder / "user") | {
            "CONTEXT_RELAY_HOME": str(self.home),
            "HTTPS_PROXY": backend.proxy_url,
            "HTTP_PROXY": backend.proxy_url,
            "SSL_CERT_FILE": str(backend.ca),
        }
        self.env["PATH"] = f"{CODEX.parent}{os.pathsep}{self.env['PATH']}"
        self.confdir = shutil.copytree(mitmproxy_folder(), folder / "user" / ".mitmproxy")
        self.ca = self.confdir / "mitmproxy-ca-cert.pem"

    def configure(self, text=""):
        """With a port of the test's own, so that nothing touches mitmproxy's default."""
        self.home.mkdir(0o700, exist_ok=True)
        (self.home / "mitm.conf").write_text(f"listen_port: {self.port}\n{text}")

    def start(self, *arguments, env=None, **how):
        usual = {"cwd": self.folder, "text": True, "start_new_session": True}
        usual |= dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        variables = {k: str(v) for k, v in (self.env | (env or {})).items() if v is not None}
        process = subprocess.Popen([self.program, *arguments], env=variables, **usual | how)
        self.processes.append(process)
        return process

    def __call__(self, *arguments, typed="", **how):
        process = self.start(*arguments, **how)
        output = process.communicate(typed if process.stdin else None, timeout=120)
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def json(self, *arguments):
        done = self(*arguments, "--json")
        assert done.returncode == 0, done
        return json.loads(done.stdout)

    def run_relay(self, *flags, **how):
        """`context-relay run`, once it has said that it listens. It logs to `run_log`."""
        self.run_log = self.folder / f"run-{len(self.processes)}.log"
        with self.run_log.open("w") as log:
            process = self.start("run", *flags, stdout=log, stderr=log, **how)
        wait_until(
            lambda: process.poll() is not None or "Relay is listening" in self.run_log.read_text(),
            self.run_log.read_text,
            timeout=90,
        )
        assert process.poll() is None, self.run_log.read_text()
        return process

    @property
    def relays(self):
        return live_relays(self.home)

    @property
    def proxy_url(self):
        return f"http://{self.relays[0].address}"

    @contextmanager
    def store(self):
        store = Store(str(self.home / "relay.db"))
        yield store
        store.connection.close()

    def remember(self, session_id, *handoffs, deliveries=(), age=0, combo="default", **state):
        with self.store() as store:
            key, state = Key(session_id, combo), SessionState(**{"account": "a"} | state)
            store.save(key, state, time.time() - age, handoffs=handoffs, deliveries=deliveries)

    def close(self):
        started = [relay.pid for relay in self.relays if relay.for_exec]
        started += [process.pid for process in self.processes if process.poll() is None]
        for pid in started:
            with suppress(psutil.NoSuchProcess):
                for process in [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]:
                    process.kill()


@pytest.fixture
def user(backend, tmp_path):
    user = User(backend, tmp_path)
    yield user
    user.close()
