import os
import pty

import pytest

from tests.cli.user import delivered, pending, refusal
from tests.kit import summary, wait_until


def on_disk(user):
    return b"".join(path.read_bytes() for path in user.home.glob("relay.db*"))


def test_the_text_leaves_the_files_while_another_program_has_them_open(user):
    with user.store() as other:
        other.sessions()
        user.remember("abc", pending("an older walrus"))
        user.remember("abc", pending("walrus " * 200), deliveries=[delivered("walrus " * 2000)])
        user.remember("abc", combo="work", block="walrus")
        user.remember("xyz", pending("heron"))
        assert b"walrus" in on_disk(user)
        assert user("forget", "ab").stdout == "Erased session abc.\n"
        assert b"walrus" not in on_disk(user)
        assert [entry["summary"] for entry in user.json("handoffs")] == ["heron"]


def test_a_running_relay_does_not_bring_the_text_back(user, backend, client):
    user.run_relay("-p", str(user.port))
    backend.on_summary = summary("A walrus.")
    a, b = backend.login("a", used=88), backend.login("b")
    session = client(user, a)
    session.run("Count the herons")
    wait_until(lambda: user.json("handoffs"))
    session.sign_in(b).resume("Go on")
    wait_until(lambda: user.json("handoffs")[0]["state"] == "delivered")
    assert b"walrus" in on_disk(user)
    assert b"herons" in on_disk(user)

    assert user("forget", session.thread_id).returncode == 0
    assert b"herons" not in on_disk(user)
    b.spend()  # A refusal makes the relay write what it has in memory.
    session.resume("And on")
    b.restore()
    assert session.resume("And on").clean
    wait_until(lambda: user.json("status")["sessions"])
    assert b"walrus" not in on_disk(user)


def test_all_takes_the_damaged_copies_too(user):
    user.remember("abc", pending("walrus"))
    user.remember("xyz", pending("walrus"))
    for suffix in ("", "-wal"):
        (user.home / f"relay.db.damaged-20260101-000000{suffix}").write_text("walrus")
    assert "damaged copy" in user("forget", "abc").stderr
    assert user("forget", "--all").returncode == 0
    assert b"walrus" not in on_disk(user)
    assert user.json("status")["sessions"] == []


def test_all_erases_a_store_that_is_itself_damaged(user):
    user.configure()
    (user.home / "relay.db").write_text("walrus" * 500)
    assert user("forget", "--all").returncode == 0
    assert on_disk(user) == b""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "id or --all"),
        ([""], "id or --all"),
        (["abc-1", "--all"], "id or --all"),
        (["abc"], "ambiguous"),
        (["_bc-1"], "No stored session"),
    ],
)
def test_an_unclear_wish_erases_nothing(user, arguments, cause):
    user.remember("abc-1")
    user.remember("abc-2")
    assert cause in refusal(user("forget", *arguments))
    assert len(user.json("status")["sessions"]) == 2


@pytest.mark.parametrize(("answer", "left"), [(b"y\n", 0), (b"\n", 1)])
def test_a_terminal_is_asked_first(user, answer, left):
    user.remember("abc")
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    assert "Erase session abc?" in user("forget", "a", stdin=theirs).stderr
    os.close(ours)
    os.close(theirs)
    assert len(user.json("status")["sessions"]) == left


def test_a_file_that_never_was_a_store_is_left_alone(user):
    (notes := user.folder / "notes.txt").write_text("Buy milk.\n" * 200)
    user.configure(f"relay_db: {notes}")
    assert "not a database" in refusal(user("forget", "--all"))
    assert user("exec", "--", "true").returncode == 0
    assert notes.read_text() == "Buy milk.\n" * 200
