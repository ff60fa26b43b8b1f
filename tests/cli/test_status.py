import os
import pty
import re
import time
from contextlib import suppress

import pytest

from relay_addon.handoff.quota import Quota, Window
from tests.cli.user import delivered, pending, refusal

HOSTILE = "[red]x[/red] :smile: \x1b]0;title\x07\x1b[2J\x9b1m\r\u202e"


def on_terminal(user, *arguments, **env):
    ours, theirs = pty.openpty()
    process = user.start(*arguments, stdout=theirs, env={"TERM": "xterm", "COLUMNS": 80} | env)
    os.close(theirs)
    printed = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            printed += chunk
    assert process.wait() == 0
    return printed.decode().replace("\r\n", "\n")


@pytest.fixture
def quota(user):
    now = time.time()
    windows = Window(88, 5 * 3600, now + 2.5 * 86400), Window(10, 7 * 86400)
    with user.store() as store:
        store.save_quota("a", "login a", Quota(windows, read_at=now))
        store.save_quota("b", "login b", Quota(read_at=now, refused=True, refused_until=now + 900))


def test_a_bar_for_each_window_then_the_sessions(user, quota):
    user.remember("waiting", pending(), deliveries=[delivered()])
    user.remember("moved", deliveries=[delivered()], account="b", age=7200)
    user.remember("expired", pending(age=7200), age=9000)
    printed = user("status").stdout
    assert re.search(r"login a +5h +█{17}░{3} +88% +\w+ \d\d:\d\d \(in 2d 12h\)\n", printed)
    assert re.search(r"\n +weekly +█{2}░{18} +10% +unknown\n", printed)
    assert re.search(r"login b +limit reached .*in 1[45]m", printed)
    assert re.search(
        r"waiting +default +login a .* pending\nmoved .* login b +2h \dm ago +delivered\n"
        r"expired .* none\n",
        printed,
    )
    assert "#################---" in user("status", env={"PYTHONIOENCODING": "ascii"}).stdout


def test_json_has_every_session_and_the_table_the_latest(user, quota):
    for number in range(25):
        user.remember(f"s{number}", age=100 * number)
    status = user.json("status")
    assert status["relay"] is None
    assert [session["session_id"] for session in status["sessions"]] == [f"s{n}" for n in range(25)]
    a, b = status["accounts"]
    weekly = {"name": "weekly", "seconds": 604800, "used_percent": 10, "resets_at": None}
    assert a["limits"][0]["windows"][1] == weekly
    assert (a["limits"][0]["spent"], b["limits"][0]["spent"]) == (False, True)
    printed = user("status").stdout
    assert "s19 " in printed
    assert "s20 " not in printed
    assert "5 older sessions" in printed


def test_colour_only_on_a_terminal_that_wants_it(user, quota):
    assert "\x1b[" in on_terminal(user, "status")
    assert "\x1b" not in on_terminal(user, "status", NO_COLOR="1")
    assert "\x1b" not in user("status").stdout


def test_sessions_name_a_workspace_only_where_it_tells_accounts_apart(user):
    labels = {"a": "me@example.test (1)", "b": "me@example.test (2)", "c": "c@example.test (3)"}
    for account, label in labels.items():
        user.remember(f"s-{account}", account=account)
        with user.store() as store:
            store.save_quota(account, label, Quota(read_at=time.time()))
    names = re.findall(r"s-\w +default +(.*?)  ", user("status").stdout)
    assert sorted(names) == ["c@example.test", labels["a"], labels["b"]]


def test_a_narrow_terminal_keeps_ids_whole(user):
    session_id = "01a2e4e1-0ac7-7573-99a9-a5d2b1ef3c07"
    user.remember(session_id, pending("word " * 50), account="a-very-long-account-id" * 3)
    assert session_id in on_terminal(user, "status")
    assert session_id in on_terminal(user, "handoffs")


@pytest.mark.parametrize(
    "command", ["status", "handoffs", "handoffs s", "status --json", "handoffs --json"]
)
def test_stored_text_stays_text(user, command):
    user.remember(f"s{HOSTILE}", pending(HOSTILE), deliveries=[delivered(HOSTILE)], account=HOSTILE)
    printed = on_terminal(user, *command.split(), NO_COLOR="1", COLUMNS=300)
    assert "[red]x[/red] :smile:" in printed
    assert printed.replace("\n", "").isprintable()


def test_a_damaged_store_gets_one_line(user):
    user.configure()
    (user.home / "relay.db").write_text("not a database" * 100)
    assert "relay.db cannot be used" in refusal(user("status"))
