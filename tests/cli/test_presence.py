import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from relay_addon.presence import Relay, Seat, exec_clients, live_relay, live_relays

HOLDER = """
import pathlib, sys
from relay_addon.presence import Relay, Seat
home = pathlib.Path(sys.argv[1])
seats = Seat(home), Seat(home, Relay("", 1, "ca"))
print(flush=True)
input()
"""


def test_a_killed_process_is_gone_for_every_enquirer(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], **pipes) as holder:
        holder.stdout.readline()
        assert (exec_clients(tmp_path), live_relay(tmp_path).port) == (1, 1)
        assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("running/*")} == {0o600}
        holder.kill()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(live_relays, [tmp_path] * 8)) == [[]] * 8
    assert exec_clients(tmp_path) == 0
    assert not list(tmp_path.glob("running/*-*"))


def test_a_relay_that_stays_is_preferred(tmp_path):
    seats = [Seat(tmp_path, Relay("", port, "ca", for_exec=port == 1)) for port in (1, 2)]
    assert live_relay(tmp_path).port == 2
    seats[1].leave()
    assert live_relay(tmp_path).port == 1


def test_a_relay_cannot_leave_a_client_behind(tmp_path):
    relay, client = Seat(tmp_path, Relay("", 1, "ca")), Seat(tmp_path)
    assert not relay.leave_if_unused()
    client.leave()
    assert relay.leave_if_unused()
    assert live_relay(tmp_path) is None
