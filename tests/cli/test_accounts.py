import pytest

from relay_addon.routing.enrolment import enrolled
from tests.cli.user import refusal

KEY = "sk-proj-Zx81Qm4Lr7Vt2Bn9Kd5Hs3Wy6Pc0Ja"


def files(user):
    return {path: path.read_bytes() for path in user.home.rglob("*") if path.is_file()}


def fake_codex(user, script):
    """The real `codex login` needs a browser."""
    program = user.folder / "bin" / "codex"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\n[ "$*" = login ] || exit 9\n{script}\n')
    program.chmod(0o755)
    return {"PATH": f"{program.parent}:{user.env['PATH']}"}


def test_add_list_and_remove_while_a_combo_already_names_them(user, backend):
    user.configure("relay_combos:\n  work:\n    accounts: [client, b, api]\n")
    backend.login("b").write_home(user.folder / "b")
    assert user("accounts", "add", "b", "--codex-home", "b").returncode == 0
    added = user("accounts", "add", "api", "--api-key-stdin", "--model", "m", typed=f"{KEY}\r\n")
    api, b = enrolled(user.home)
    assert (api.api_key, api.model, b.codex_home) == (KEY, "m", str(user.folder / "b"))

    listed = user("accounts", "list").stdout
    assert [line.split()[0] for line in listed.splitlines()] == ["Name", "api", "b"]
    assert KEY not in added.stdout + listed + user("status", "--json").stdout

    assert "Combo work still names b" in user("accounts", "remove", "b").stderr
    assert enrolled(user.home) == [api]
    assert (user.folder / "b" / "auth.json").exists()
    assert not backend.connects


@pytest.mark.parametrize(
    ("arguments", "typed", "cause"),
    [
        ("add b --codex-home c", "", "named b is already enrolled"),
        ("add again --codex-home b", "", "already enrolled, as b"),
        ("add a --codex-home user/.codex", "", "active Codex home"),
        ("add c --codex-home keyring", "", "no auth.json"),
        ("add api --api-key-stdin", " \n", "empty"),
        ("add api --api-key-stdin", f"OPENAI_API_KEY={KEY}", "key alone"),
        ("add api --api-key-stdin", f'"{KEY}"', "key alone"),
        ("add api --api-key-stdin", "x" * 5000, "no API key"),
        (f"add api --api-key-stdin {KEY}", "", "extra argument"),
        ("add api --api-key-stdin --codex-home c", KEY, "not both"),
        ("add c --codex-home c --model m", "", "--model"),
        ("add client --codex-home c", "", "client"),
        ("add ../c --codex-home c", "", "cannot be an account's name"),
        ("remove c", "", "No account named c"),
    ],
    ids=lambda value: value[:40],
)
def test_a_refusal_changes_nothing(user, backend, arguments, typed, cause):
    for name, folder in {"a": "user/.codex", "b": "b", "c": "c"}.items():
        backend.login(name).write_home(user.folder / folder)
    (user.folder / "keyring").mkdir()
    user("accounts", "add", "b", "--codex-home", "b")
    before = files(user)
    line = refusal(user("accounts", *arguments.split(), typed=typed))
    assert cause in line
    assert KEY not in line
    assert files(user) == before


def test_with_no_flag_codex_signs_in_to_a_home_that_goes_with_the_account(user, backend):
    backend.login("b").write_home(user.folder / "b")
    env = fake_codex(
        user, 'grep -q \'"file"\' "$CODEX_HOME/config.toml" && cp b/auth.json "$CODEX_HOME"'
    )
    assert user("accounts", "add", "b", env=env).returncode == 0
    assert enrolled(user.home)[0].codex_home.startswith(str(user.home))
    user("accounts", "remove", "b")
    assert files(user) == {}


def test_a_failed_sign_in_leaves_nothing(user):
    assert "status 3" in refusal(user("accounts", "add", "b", env=fake_codex(user, "exit 3")))
    assert files(user) == {}


def test_a_damaged_enrolment_can_be_removed(user):
    user("accounts", "add", "api", "--api-key-stdin", typed=KEY)
    (user.home / "accounts" / "api.json").write_text("{")
    assert "Remove api" in refusal(user("accounts", "list"))
    assert user("accounts", "remove", "api").returncode == 0
