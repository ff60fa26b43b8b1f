import pytest

from relay_addon.cli.codex import adapted, overrides
from relay_addon.presence import Relay


@pytest.mark.parametrize(
    ("typed", "run"),
    [
        ("codex", "codex --no-daemon"),
        ("/opt/codex.cmd resume 1", "/opt/codex.cmd --no-daemon resume 1"),
        ("npx -y @openai/codex@latest hi", "npx -y @openai/codex@latest --no-daemon hi"),
        ("env A=1 codex", "env A=1 codex --no-daemon"),
        ("codex --no-daemon resume 1", None),
        ("codex --remote=unix://", None),
        ("grep codex notes.txt", None),
        ("codex-lb", None),
    ],
)
def test_only_codex_is_kept_off_its_background_server(typed, run):
    assert adapted(typed.split(), {}) == (run or typed).split()


@pytest.mark.parametrize(
    ("dotenv", "combo", "harms"),
    [
        ("HTTPS_PROXY=http://127.0.0.1:3128", None, True),
        ("A=1\n export HTTPS_PROXY = 'socks5://127.0.0.1:8080'\r\n", None, True),
        ("HTTPS_PROXY=", None, True),
        ('NO_PROXY="localhost, .chatgpt.com"', None, True),
        ("HTTPS_PROXY=http://localhost:8080", "work", True),
        ("HTTPS_PROXY=http://localhost:8080 # The relay", None, False),
        ("HTTPS_PROXY=http://work:secret@localhost:8080", "work", False),
        ("# HTTPS_PROXY=http://127.0.0.1:3128\nNO_PROXY=localhost", None, False),
    ],
)
def test_codexs_env_file_may_name_the_relay_only(dotenv, combo, harms, tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    (tmp_path / ".env").write_text(dotenv)
    assert any(overrides(Relay("127.0.0.1", 8080, ""), combo)) == harms
