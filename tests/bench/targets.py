"""What turns are sent through: nothing, mitmproxy, or mitmproxy with the relay."""

import functools
import socket
import time
from contextlib import suppress
from pathlib import Path

from tests.bench.bodies import MODEL
from tests.bench.connections import Broken
from tests.kit import Relay, wait_until

DIRECT, BARE, RELAY = "direct", "mitmdump", "relay"


def cpu_seconds(pid):
    """All threads, to the nanosecond: this is the clock that `clock_getcpuclockid` names."""
    return time.clock_gettime(~pid << 3 | 2)


def accepts(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


class Target:
    """By itself, the direct connection. Its process is the backend, whose cost is thus shown too.

    exact: a calm request must arrive byte for byte. Else only its substance must.
    """

    name, model, exact = DIRECT, MODEL, True
    url = "https://chatgpt.com/backend-api/codex/responses"

    def __init__(self, provider):
        self.provider, self.pid = provider, provider.pid
        self.proxy, self.ca = provider.proxy_url, provider.ca

    def takes(self, case):
        return case.state == "calm"

    def credentials(self, account):
        return account.headers

    def start(self):
        pass

    def stop(self):
        pass

    def settled_cpu(self):
        """Its CPU time once it has gone quiet, so that work put off until later counts too."""
        now = cpu_seconds(self.pid)
        for _ in range(100):
            time.sleep(0.02)
            before, now = now, cpu_seconds(self.pid)
            if now - before < 0.0005:
                break
        return now

    def megabytes(self, field):
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


class Bare(Target):
    def __init__(self, provider, folder, name=BARE, web=False):
        super().__init__(provider)
        self.name, self.mitm = name, self.make(folder, web)
        self.proxy, self.ca = self.mitm.proxy_url, self.mitm.ca

    def make(self, folder, web):
        script = Path(__file__).with_name("streaming.py")
        return Relay(self.provider, folder, script=script, web=web, args=["-q"])

    def start(self):
        self.pid = self.mitm.spawn().process.pid
        wait_until(lambda: accepts(self.mitm.port), lambda: f"mitmproxy:\n{self.mitm.log}")

    def stop(self):
        self.mitm.stop()


class WithRelay(Bare):
    def __init__(self, provider, folder, name=RELAY, web=False):
        super().__init__(provider, folder, name, web)
        self.enrolled = provider.new_login()
        home = self.enrolled.write_home(folder / "enrolled")
        added = self.mitm.cli("accounts", "add", "c", "--codex-home", home)
        if added.returncode:
            raise Broken(f"accounts add failed: {added.stderr}")
        (self.mitm.home / "mitm.conf").write_text("relay_combos: {work: {accounts: [c, client]}}")

    def make(self, folder, web):
        return Relay(self.provider, folder, web=web)

    def takes(self, case):
        return True

    def start(self):
        self.pid = self.mitm.start().process.pid

    @functools.cached_property
    def combo(self):
        return self.mitm.combo_url("work")

    def pending(self):
        """The threads that have a stored summary."""
        return {row["session_id"] for row in self.mitm.handoffs()}
