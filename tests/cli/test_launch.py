import base64
import shlex
import signal
from pathlib import Path

import httpx
import psutil
import pytest

from relay_addon.cli.upstream import upstream_proxy
from relay_addon.presence import Relay, Seat
from tests.cli.user import refusal
from tests.kit import free_port, wait_until


def test_run_says_what_to_export_and_the_commands_find_it(user, backend, client):
    other_store = user.folder / "other.db"
    process = user.run_relay("-p", str(user.port), "--set", f"relay_db={other_store}")
    said = [line.strip() for line in user.run_log.read_text().splitlines() if "export " in line]
    assert said == user("env").stdout.splitlines()
    assert shlex.split(said[0]) == ["export", f"HTTPS_PROXY=http://127.0.0.1:{user.port}"]

    assert client(user, backend.login("a")).run("Hello").clean
    wait_until(lambda: user.json("status")["sessions"])
    assert user.json("status")["relay"]["pid"] == process.pid
    assert not (user.home / "relay.db").exists()

    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 0
    assert user.json("status")["relay"] is None


def test_web_runs_mitmweb(user):
    port = free_port()
    flags = ["--web-port", str(port), "--no-web-open-browser", "--set", "web_password=test"]
    user.run_relay("--web", "-p", str(user.port), *flags)
    wait_until(lambda: f":{port}" in user.run_log.read_text())
    options = httpx.get(f"http://127.0.0.1:{port}/options?token=test", trust_env=False).json()
    assert "relay_threshold" in options


def test_a_companys_proxy_gets_its_password_and_nothing_else_does(user, backend, client):
    user.configure()
    url = backend.proxy_url.replace("//", "//corp%5Ca:p%40ss:word@")
    process = user.run_relay(env={"HTTPS_PROXY": url})
    assert client(user, backend.login("a")).run("Hello").clean
    basic = "Basic " + base64.b64encode(rb"corp\a:p@ss:word").decode()
    assert {connect.authorization for connect in backend.connects} == {basic}
    assert not any("proxy-authorization" in request.headers for request in backend.requests)
    assert "ss:word" not in str(psutil.Process(process.pid).cmdline()) + user.run_log.read_text()


@pytest.mark.parametrize("place", ["flag", "mitm.conf", "config.yaml"])
def test_a_mode_that_the_user_chose_wins(user, backend, client, place):
    mode = f"upstream:{backend.proxy_url}"
    trusted = f"ssl_verify_upstream_trusted_ca: {backend.ca}\n"
    user.configure(trusted + (f"mode: ['{mode}']\n" if place == "mitm.conf" else ""))
    if place == "config.yaml":
        (user.confdir / place).write_text(f"mode: ['{mode}']\n")
    flags = ["--mode", mode] if place == "flag" else []
    user.run_relay(*flags, env={"HTTPS_PROXY": f"http://a:b@127.0.0.1:{free_port()}"})
    assert client(user, backend.login("a")).run("Hello").clean
    assert {connect.authorization for connect in backend.connects} == {None}


@pytest.mark.parametrize("url", ["socks5://a:hidden@127.0.0.1:1", "http://a:hidden/x@127.0.0.1:1"])
def test_a_proxy_that_cannot_be_used_is_not_skipped_in_silence(user, url):
    user.configure()
    line = refusal(user("run", env={"HTTPS_PROXY": url}))
    assert "HTTPS_PROXY" in line
    assert "hidden" not in line


def test_a_relay_is_never_its_own_upstream(tmp_path, backend):
    port, other = free_port(), free_port()
    shell = {"HTTPS_PROXY": f"http://work:secret@localhost:{port}"}
    left_by_env = shell | {"CODEX_CA_CERTIFICATE": str(Path("x", "mitmproxy-ca-cert.pem"))}
    assert upstream_proxy(tmp_path, port, shell) is None
    assert upstream_proxy(tmp_path, other, left_by_env) is None
    assert upstream_proxy(tmp_path, other, shell).port == port

    on_our_port = {"https_proxy": backend.proxy_url}
    assert upstream_proxy(tmp_path, backend.port, on_our_port).port == backend.port
    seat = Seat(tmp_path, Relay("127.0.0.1", backend.port, "ca"))
    assert upstream_proxy(tmp_path, other, on_our_port) is None
    seat.leave()
