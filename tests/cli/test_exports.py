import shlex
import shutil
import subprocess

import pytest

from relay_addon.cli.bundles import certificates
from relay_addon.home import combo_secret
from relay_addon.presence import Relay, Seat
from tests.cli.user import COMBO, need, refusal

LOOPBACK = "localhost,127.0.0.1,::1"


def exported(done):
    assert done.returncode == 0, done
    words = [shlex.split(line) for line in done.stdout.splitlines()]
    assert {first for first, _ in words} == {"export"}
    return dict(assignment.split("=", 1) for _, assignment in words)


def test_without_a_relay_it_follows_the_configuration_and_says_so(user):
    user.configure()
    done = user("env")
    assert exported(done) == {
        "HTTPS_PROXY": f"http://127.0.0.1:{user.port}",
        "NO_PROXY": LOOPBACK,
        "CODEX_CA_CERTIFICATE": str(user.ca),
    }
    assert "No relay is running" in done.stderr


def test_a_running_relay_knows_best(user):
    user.configure(COMBO)
    seat = Seat(user.home, Relay("::", 1234, "/elsewhere/ca.pem", combos=("default",), pid=1))
    done = user("env")
    assert exported(done)["HTTPS_PROXY"] == "http://[::1]:1234"
    assert exported(done)["CODEX_CA_CERTIFICATE"] == "/elsewhere/ca.pem"
    assert done.stderr == ""
    assert "restart the relay" in refusal(user("env", "--combo", "work"))
    seat.leave()


def test_a_combo_goes_in_the_url_with_the_secret(user):
    user.configure(COMBO)
    url = exported(user("env", "--combo", "work"))["HTTPS_PROXY"]
    assert url == f"http://work:{combo_secret(user.home)}@127.0.0.1:{user.port}"
    assert "@" not in exported(user("env", "--combo", "default"))["HTTPS_PROXY"]


def test_direct_hosts_stay_unless_they_would_bypass_the_relay(user):
    own = {"no_proxy": "intranet, *,.openai.com,eu.chatgpt.com,notchatgpt.com", "https_proxy": "x"}
    variables = exported(user("env", env=own))
    assert variables["NO_PROXY"] == variables["no_proxy"] == f"intranet,notchatgpt.com,{LOOPBACK}"
    assert variables["https_proxy"] == variables["HTTPS_PROXY"]


def test_all_clients_keep_the_roots_in_use(user, backend):
    shutil.rmtree(user.confdir)
    first = exported(user("env", "--all-clients", env={"NODE_EXTRA_CA_CERTS": backend.ca}))
    for name in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"):
        assert certificates(first[name]) == certificates(user.ca) + certificates(backend.ca)
    assert exported(user("env", "--all-clients", env=first)) == first

    usual = exported(user("env", "--all-clients", env={"SSL_CERT_FILE": None}))
    assert len(certificates(usual["SSL_CERT_FILE"])) > 50
    assert usual["NODE_EXTRA_CA_CERTS"] == str(user.ca)


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_eval_takes_any_path_as_text_and_unset_undoes_it(user, shell):
    need(shell)
    odd = user.folder / "it's \\' $(touch ran) `touch ran` (touch ran); \"é\" !* \\"
    user.configure(f"confdir: >-\n  {shutil.copytree(user.confdir, odd)}\n")
    script = """eval "$(context-relay env --all-clients)"; printenv NODE_EXTRA_CA_CERTS
        eval "$(context-relay env --unset)"; env"""
    done = subprocess.run(
        [shell, "-c", script], env=user.env, cwd=user.folder, capture_output=True, text=True
    )
    path, *after = done.stdout.splitlines()
    assert path == str(odd / user.ca.name)
    assert not (user.folder / "ran").exists()
    assert "HOME" in (names := {line.partition("=")[0] for line in after})
    assert not names & {"HTTPS_PROXY", "NO_PROXY", "CODEX_CA_CERTIFICATE", "NODE_EXTRA_CA_CERTS"}


def test_unset_leaves_what_is_the_users_own(user):
    done = user("env", "--unset", "--shell", "fish", env={"NO_PROXY": f"intranet,{LOOPBACK}"})
    assert done.stdout == "set -e HTTPS_PROXY CODEX_CA_CERTIFICATE\n"


def test_unset_works_with_a_broken_file(user):
    user.configure("relay_treshold: 80")
    assert user("env", "--unset", "--shell", "bash").stdout.startswith("unset HTTPS_PROXY")
