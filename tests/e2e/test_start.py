"""The relay starts as it was configured, or not at all."""

import runpy
import shutil
import socket
import subprocess
import sys

import psutil
import pytest

from tests.kit import BIN, ROOT, free_port


def addresses(relay):
    connections = psutil.Process(relay.process.pid).net_connections()
    return {tuple(c.laddr) for c in connections if c.status == psutil.CONN_LISTEN}


def threshold_in_use(backend, relay, client):
    assert client(relay, backend.login("a", used=94)).run("Hello").clean
    return relay.wait_for_handoff()["warning_threshold_pct"]


@pytest.mark.parametrize("web", [False, True])
def test_it_listens_on_loopback_only(start_relay, web):
    relay = start_relay(web=web)
    assert ("127.0.0.1", relay.port) in addresses(relay)
    assert {host for host, _ in addresses(relay)} == {"127.0.0.1"}
    assert f"*:{relay.port}" not in relay.log


def test_the_user_may_choose_the_address_in_the_file(make_relay):
    port = free_port()
    relay = make_relay(conf=f"listen_host: 127.0.0.2\nlisten_port: '{port}'", listen_port=[])
    assert addresses(relay.start()) == {("127.0.0.2", port)}


def test_a_port_in_use_stops_the_start(make_relay):
    relay = make_relay()
    with socket.create_server(("127.0.0.1", relay.port)):
        assert relay.spawn().wait_for_exit() == 1
    assert "address already in use" in relay.log.lower()
    assert "Traceback" not in relay.log


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ({"relay_threshold": "97%"}, "relay_threshold is 97%, but summaries stop at 95%"),
        ({"relay_threshold": "97%", "web": True}, "relay_threshold is 97%"),
        ({"relay_ttl": ["1h", "2h"]}, "multiple values for relay_ttl"),
        ({"relay_treshold": "80"}, "Did you mean relay_threshold?"),
        ({"handoffModel": "x"}, "Here it is relay_model"),
        ({"relay_combos": "x"}, "in mitm.conf only"),
        ({"relay_conf": "/no/such.conf"}, "/no/such.conf cannot be read"),
        ({"relay_db": "mysql://me:word@db/x"}, "relay_db is mysql://me:***@db/x"),
        ({"conf": "\nrelay_mode: loose"}, "mitm.conf line 2: relay_mode is loose"),
        (
            {"conf": "listen_prot: 1"},
            "line 1: listen_prot is not an option here. Did you mean listen_port?",
        ),
        ({"conf": "connection_strategy: hasty"}, "is hasty, but it must be eager or lazy"),
        ({"conf": "ssl_insecure: maybe"}, "line 1: ssl_insecure is maybe"),
        ({"conf": "relay_combos: {w: {accounts: [x]}}"}, "combo w: the account x is not enrolled"),
    ],
)
def test_a_bad_option_stops_the_start(make_relay, how, expected):
    relay = make_relay(**how)
    assert relay.spawn().wait_for_exit() == 1
    assert expected in relay.log
    assert "Traceback" not in relay.log


def test_set_beats_the_file_even_with_the_default_value(backend, start_relay, client):
    relay = start_relay(conf="relay_threshold: 50\nweb_port: 1", relay_threshold="85%")
    assert threshold_in_use(backend, relay, client) == 0.85


def test_the_file_beside_the_entry_file_is_read_and_never_the_current_folders(
    backend, make_relay, client, tmp_path
):
    shutil.copy(ROOT / "relay_addon", tmp_path)
    (tmp_path / "mitm.conf").write_text("relay_threshold: 70%")
    relay = make_relay(script=tmp_path / "relay_addon")
    (relay.folder / "mitm.conf").write_text("relay_threshold: 60%")
    assert threshold_in_use(backend, relay.start(), client) == 0.7


def test_a_mitmproxy_without_the_libraries_says_what_to_run(make_relay, tmp_path):
    (tmp_path / "peewee.py").write_text("raise ModuleNotFoundError('No module named peewee')")
    relay = make_relay(env={"PYTHONPATH": str(tmp_path)})
    assert relay.spawn().wait_for_exit() == 1
    assert f"Run this instead: {ROOT / 'scripts' / 'run'}" in relay.log


def test_a_mitmproxy_on_an_older_python_says_what_to_run(monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", sys.path.copy())
        patch.setattr(sys, "version_info", (3, 14, 0))
        assert "addons" not in runpy.run_path(ROOT / "relay_addon")
    assert "older than 3.15" in caplog.text
    assert f"Run this instead: {ROOT / 'scripts' / 'run'}" in caplog.text


def test_mitmproxy_lists_the_options(make_relay):
    command = [BIN / "mitmdump", "-s", ROOT / "relay_addon", "--options"]
    listed = subprocess.run(command, env=make_relay().env, capture_output=True, text=True)
    assert "relay_threshold: 85%" in listed.stdout


def test_the_addon_leaves_the_commands_libraries_alone():
    check = "import sys, relay_addon.hooks; sys.exit(bool({'rich', 'httpx'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-P", "-c", check]).returncode == 0
