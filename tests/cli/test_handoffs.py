from datetime import datetime

from relay_addon.store.models import HandoffRow
from tests.cli.user import delivered, pending, refusal


def test_json_has_the_tables_columns_and_the_state(user):
    assert user.json("handoffs") == []
    user.remember("old", pending(age=7200))
    user.remember("waiting", pending(age=60))
    user.remember("moved", deliveries=[delivered(handoff=pending("Earlier."))])
    user.remember("jumped", deliveries=[delivered()])
    jumped, moved, waiting = entries = user.json("handoffs")
    assert [entry["state"] for entry in entries] == ["delivered", "delivered", "pending"]
    assert all(entry.keys() > HandoffRow._meta.columns.keys() for entry in entries)
    assert waiting["warning_threshold_pct"] == 0.85
    assert waiting["key_decisions"] == ["Keep it small."]
    written, expires = (datetime.fromisoformat(waiting[k]) for k in ("generated_at", "expires_at"))
    assert (expires - written).total_seconds() == 3600
    assert (moved["summary"], moved["to_account"]) == ("Earlier.", "b")
    assert (jumped["summary"], jumped["block"]) == ("", delivered().block)


def test_a_prefix_shows_one_session_in_full(user):
    persian = "می\u200cخواهم"
    user.remember("abc-1", pending(f"Line one.\n{persian}"), deliveries=[delivered()])
    user.remember("xyz", pending("Another session."))
    printed = user("handoffs", "ab").stdout
    for part in (f"Line one.\n{persian}", "- Keep it small.", "2 reasoning", delivered().block):
        assert part in printed
    assert "Another session." not in printed
    assert {entry["session_id"] for entry in user.json("handoffs", "ab")} == {"abc-1"}


def test_a_prefix_must_name_one_session(user):
    user.remember("abc")
    user.remember("abc-1", pending())
    user.remember("abc-2", pending())
    assert "ambiguous" in refusal(user("handoffs", "ab"))
    assert "No stored session" in refusal(user("handoffs", "%"))
    assert user("handoffs", "abc").stdout == "That session has no handoff.\n"


def test_the_list_is_of_the_latest(user):
    for number in range(22):
        user.remember(f"s{number}", pending(age=60 * number))
    _, *rows, footer = user("handoffs").stdout.splitlines()
    assert [row.split()[0] for row in rows] == [f"s{number}" for number in range(20)]
    assert "--json" in footer
    assert len(user.json("handoffs")) == 22
