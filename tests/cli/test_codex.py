import pytest

from relay_addon.cli.codex import adapted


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
