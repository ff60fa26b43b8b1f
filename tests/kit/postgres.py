"""A real PostgreSQL in a temporary folder, on loopback."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import psycopg2

from .relay import free_port
from .waiting import wait_until

_FOUND = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
PROGRAMS = next((Path(path).resolve().parent for path in _FOUND if path), None)


class Postgres:
    def __enter__(self):
        self.port, self.password = free_port(), secrets.token_hex(12)
        self.folder = Path(tempfile.mkdtemp(prefix="relay-test-postgres-"))
        (self.folder / "password").write_text(self.password)
        # PostgreSQL refuses to run as root.
        self._how = {"cwd": self.folder, "user": "nobody" if os.geteuid() == 0 else None}
        if self._how["user"]:
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, "nobody")
        options = "-D data -U relay -A password --pwfile password -E UTF8 --no-locale --no-sync"
        command = [PROGRAMS / "initdb", *options.split()]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._how)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-D data -h 127.0.0.1 -p {self.port} -F -c unix_socket_directories="
        with (self.folder / "log").open("ab") as log:
            command = [PROGRAMS / "postgres", *options.split()]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._how)
        wait_until(self._answers, (self.folder / "log").read_text, timeout=60)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    def _answers(self):
        with suppress(psycopg2.OperationalError):
            return self.run("SELECT 1")

    def url(self, database="postgres"):
        return f"postgresql://relay:{self.password}@127.0.0.1:{self.port}/{database}"

    def run(self, sql, url=None):
        with closing(psycopg2.connect(url or self.url())) as connection:
            connection.autocommit = True
            (cursor := connection.cursor()).execute(sql)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        self.run(f"CREATE DATABASE {(name := f'relay_{secrets.token_hex(6)}')}")
        return self.url(name)

    @contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def hanging(self):
        """It takes connections and bytes, and answers nothing."""
        server = psutil.Process(self.process.pid)
        server.suspend()
        processes = [server, *server.children()]
        try:
            _each(processes, psutil.Process.suspend)
            yield
        finally:
            _each(processes, psutil.Process.resume)


def _each(processes, act):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            act(process)
