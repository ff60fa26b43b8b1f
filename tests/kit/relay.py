"""A real mitmdump or mitmweb whose only way out is the fake backend."""

import os
import random
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

from .certificates import mitmproxy_folder
from .waiting import wait_until

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
READY = "Context Relay is listening"


def free_port():
    """Below the ephemeral range, so that no outgoing connection takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def clean_environment(home):
    """Nothing of the developer's: no proxy, no login, no configuration."""
    Path(home).mkdir(parents=True, exist_ok=True)
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    return {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"}


class Relay:
    """Keyword arguments beyond these become `--set` options.

    conf: the text of `mitm.conf` in its home. script: None runs mitmproxy bare.
    web: mitmweb, at `web_url`. home: to share one between relays.
    ca: a bundle of mitmproxy's CA and the backend's, for decrypted and for tunnelled hosts.
    """

    prefix = ()
    """A command that mitmproxy is run under."""

    def __init__(
        self,
        backend,
        folder,
        *,
        conf=None,
        script=ROOT / "relay_addon",
        web=False,
        home=None,
        args=(),
        env=None,
        **options,
    ):
        self.backend, self.folder, self.script, self.web = backend, Path(folder), script, web
        self.args, self.options, self.process = list(args), options, None
        self.home = Path(home or self.folder / "relay-home")
        self.home.mkdir(0o700, parents=True, exist_ok=True)
        if conf is not None:
            (self.home / "mitm.conf").write_text(conf)
        self.env = clean_environment(self.folder / "user")
        self.env |= {"CONTEXT_RELAY_HOME": str(self.home), **(env or {})}
        self.confdir = shutil.copytree(mitmproxy_folder(), self.folder / "mitmproxy")
        self.mitmproxy_ca, self.ca = self.confdir / "mitmproxy-ca-cert.pem", self.folder / "ca.pem"
        self.ca.write_text(self.mitmproxy_ca.read_text() + backend.ca.read_text())
        self.port, self.web_port = free_port(), free_port()
        self.proxy_url = f"http://127.0.0.1:{self.port}"
        self.web_url = f"http://127.0.0.1:{self.web_port}/?token=test"
        self.log_file = self.folder / "relay.log"
        self.log_file.touch()

    @property
    def flags(self):
        """Every argument but the script, so also what `context-relay run` needs."""
        options = {
            "confdir": self.confdir,
            "listen_port": self.port,
            "mode": f"upstream:{self.backend.proxy_url}",
            "ssl_verify_upstream_trusted_ca": self.backend.ca,
        }
        if self.script != ROOT / "relay_addon":
            options["listen_host"] = "127.0.0.1"  # The relay must see to this by itself.
        if self.web:
            options |= {"web_port": self.web_port, "web_open_browser": False}
            options["web_password"] = "test"
        flags = []
        for name, value in (options | self.options).items():
            for one in value if isinstance(value, list) else [value]:
                flags += ["--set", f"{name}={str(one).lower() if isinstance(one, bool) else one}"]
        return flags + self.args

    def spawn(self):
        """Start it without waiting."""
        self._log_start = len(self.log)
        script = ["-s", self.script] if self.script else []
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.prefix, BIN / ("mitmweb" if self.web else "mitmdump"), *script, *self.flags],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    def start(self):
        self.spawn()
        ready = READY if self.script else "listening at"

        def settled():
            return self.process.poll() is not None or ready in self.log[self._log_start :]

        try:
            wait_until(settled, lambda: f"{ready!r} in:\n{self.log}", timeout=60)
        except TimeoutError:
            self.kill()
            raise
        if self.process.poll() is not None:
            raise RuntimeError(f"mitmproxy ended with {self.process.returncode}:\n{self.log}")
        return self

    def wait_for_exit(self):
        """The exit status, for a `spawn` that should refuse to start."""
        return self.process.wait(60)

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
            try:
                self.process.wait(15)
            finally:
                self.process.kill()

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self):
        """On the same home and port. The log goes on."""
        self.stop()
        return self.start()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def log_lines(self, pattern):
        return [line for line in self.log.splitlines() if re.search(pattern, line)]

    def wait_for_log(self, pattern, count=1, timeout=20):
        """The `count`-th line that matches the regular expression."""
        return wait_until(
            lambda: self.log_lines(pattern)[count - 1 :],
            lambda: f"{pattern!r} in:\n{self.log}",
            timeout,
        )[0]

    def query(self, sql, *parameters):
        """Rows of `relay.db`, as dictionaries. Changes are committed."""
        address = f"{(self.home / 'relay.db').as_uri()}?mode=rw"
        with closing(sqlite3.connect(address, uri=True, timeout=10)) as db, db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(sql, parameters)]

    def handoffs(self):
        return self.query("SELECT * FROM context_handoffs")

    def wait_for_handoff(self):
        return wait_until(self.handoffs, lambda: f"a stored handoff; the log:\n{self.log}")[0]

    def cli(self, *arguments, stdin="", env=None):
        """Run `context-relay` on this relay's home."""
        return subprocess.run(
            [BIN / "context-relay", *arguments],
            cwd=self.folder,
            env=self.env | (env or {}),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def combo_url(self, name):
        """The proxy URL that `context-relay env` gives for a combo."""
        printed = self.cli("env", "--combo", name)
        found = re.search(rf"http://{re.escape(name)}:[^@\s]+@[\w.:]+", printed.stdout)
        assert found, printed
        return found[0]
