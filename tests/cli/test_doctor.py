import re
import socket

import pytest

from relay_addon.presence import Relay, Seat
from tests.cli.user import COMBO, pending
from tests.kit import free_port


@pytest.fixture(autouse=True)
def configured(user):
    user.configure(COMBO)


def problems(user, **env):
    """Subject and text of each; every one comes with a fix."""
    done = user("doctor", env=env)
    found = re.findall(r"PROBLEM (\S+) +(.*)\n +Fix: \S", done.stdout)
    assert len(found) == done.stdout.count("PROBLEM")
    assert (done.returncode, done.stderr) == (1 if found else 0, "")
    return "\n".join(f"{subject}: {text}" for subject, text in found)


def test_a_new_set_up_is_well_and_stays_untouched(user):
    done = user("doctor", env={"HTTPS_PROXY": None})
    assert done.returncode == 0
    assert re.findall(r"(?m)^\w+ +(\S+)", done.stdout) == [
        *("Python", "mitmproxy", "Config", "Port", "CA", "HTTPS_PROXY"),
        *("Codex", "Store", "Accounts"),
    ]
    assert [path.name for path in user.home.iterdir()] == ["mitm.conf"]


def test_a_python_without_zstd(user):
    (user.folder / "sitecustomize.py").write_text("import sys; sys.modules['_zstd'] = None")
    assert re.match("Python: .* without zstd", problems(user, PYTHONPATH=user.folder))


def test_another_mitmproxy(user):
    info = user.folder / "other" / "mitmproxy-11.0.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: mitmproxy\nVersion: 11.0.0\n")
    assert problems(user, PYTHONPATH=info.parent).startswith("mitmproxy: 11.0.0 is installed")


def test_a_taken_port(user):
    with socket.create_server(("127.0.0.1", user.port)):
        assert problems(user).startswith("Port: Another program")


def test_a_bad_configuration(user):
    user.configure("relay_combos:\n  work:\n    accounts: [b]\n")
    assert "accounts add b" in problems(user)
    user.configure("relay_treshold: 80%\n")
    assert re.fullmatch("Config: .* Did you mean relay_threshold.", problems(user))


def test_the_ca(user, backend):
    (user.confdir / "mitmproxy-ca.pem").chmod(0o644)
    assert problems(user).startswith("CA: Other users can read")
    user.ca.write_bytes(backend.ca.read_bytes())
    assert "is not the certificate" in problems(user)


def test_the_shells_variables(user):
    assert problems(user) == ""
    assert "Nothing is listening" in problems(user, HTTPS_PROXY=f"127.0.0.1:{free_port()}")
    seat = Seat(user.home, Relay("", user.port, str(user.ca), "none.db", combos=("work",)))
    address = f"127.0.0.1:{user.port}"
    right = {"HTTPS_PROXY": f"http://{address}", "CODEX_CA_CERTIFICATE": user.ca}
    assert problems(user, **right) == ""
    for name, value, cause in [
        ("CODEX_CA_CERTIFICATE", None, "does not hold the relay's CA"),
        ("NO_PROXY", ".chatgpt.com", "NO_PROXY holds .chatgpt.com"),
        ("HTTPS_PROXY", f"http://work:guess@{address}", "secret for the combo work is wrong"),
        ("HTTPS_PROXY", f"http://play:guess@{address}", "combo play"),
        ("HTTPS_PROXY", f"socks5://a:guess@{address}", "http://"),
    ]:
        found = problems(user, **right | {name: value})
        assert cause in found
        assert "guess" not in found
    seat.leave()


def test_damage_deep_in_the_store(user):
    user.remember("abc", pending("walrus"))
    assert problems(user) == ""
    path = user.home / "relay.db"
    content = bytearray(path.read_bytes())
    page = content.index(b"walrus") // 4096 * 4096
    content[page : page + 16] = b"\xff" * 16
    path.write_bytes(content)
    assert problems(user).startswith("Store: ")


def test_enrolled_logins(user, backend):
    folder = user.folder / "b"
    backend.login("b").write_home(folder)
    user("accounts", "add", "b", "--codex-home", folder)
    assert problems(user) == ""
    assert "now your active Codex home" in problems(user, CODEX_HOME=folder)
    backend.login("c").write_home(folder)
    assert "now holds another account" in problems(user)
    (folder / "auth.json").unlink()
    assert "no auth.json" in problems(user)


def test_a_misspelt_option_of_mitmproxy(user):
    user.configure("listen_prot: 8095")
    assert "Did you mean listen_port?" in problems(user)
