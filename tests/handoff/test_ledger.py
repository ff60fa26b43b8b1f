import json

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from relay_addon.handoff.ledger import MAX_REQUESTS, Ledger, read_ledger
from relay_addon.handoff.transcript import LEADING, Entry


def asked(*texts):
    return [Entry("request", text) for text in texts]


def compaction(name="1"):
    return [Entry("compaction", call_id=name)]


def ran(command, code, output=""):
    return [
        Entry("call", json.dumps({"cmd": command}), "exec_command", "1"),
        Entry("result", f"Exit code: {code}\nOutput:\n{output}", call_id="1"),
    ]


def stored(ledger):
    return msgspec.json.decode(msgspec.json.encode(ledger), type=Ledger)


def test_nothing_read_is_the_empty_ledger():
    assert read_ledger([]) == Ledger()


def test_a_compaction_loses_nothing():
    before = read_ledger([*asked("a", "b"), *ran("make", 2), Entry("answer", "Half done")])
    after = read_ledger(asked("b") + compaction() + asked("b"), stored(before))
    assert after.requests == ("a", "b", "b")
    assert (after.work, after.last_answer) == (before.work, "Half done")


def test_requests_kept_behind_a_compaction_are_not_doubled():
    earlier = read_ledger(asked("a", "b"))
    assert read_ledger(compaction(LEADING) + asked("b", "c"), earlier).requests == ("a", "b", "c")


def test_requests_from_before_an_unseen_compaction_are_added():
    earlier = read_ledger(asked("yes", "b"))
    assert read_ledger(asked("yes", "b", "yes") + compaction(), earlier).requests == (
        ("yes", "b", "yes")
    )


def test_a_request_that_codex_shortened_is_not_doubled():
    earlier = read_ledger(asked("a long paste", "b"))
    resent = asked("a lo…9 tokens truncated…te", "b") + compaction()
    assert read_ledger(resent, earlier).requests == earlier.requests


def test_a_history_that_was_rolled_back_or_lost_its_compaction_item():
    earlier = read_ledger(asked("a", "b") + compaction() + asked("c"))
    assert read_ledger(asked("a", "b", "c", "d"), earlier).requests == ("a", "b", "c", "d")
    rolled_back = asked("a", "b") + compaction() + asked("x")
    assert read_ledger(rolled_back, earlier).requests == ("a", "b", "c", "x")


def test_size_is_bounded_and_the_gap_is_counted():
    entries = asked(*(f"{n} " + "x" * 3000 for n in range(MAX_REQUESTS + 50)))
    ledger = read_ledger(entries)
    assert [text.split()[0] for text in ledger.requests[:2]] == ["0", "51"]
    assert ledger.requests_dropped == 50
    assert len(msgspec.json.encode(ledger)) < 70_000
    later = read_ledger(entries[10:] + compaction() + asked("new"), ledger)
    assert (later.requests[-1], later.requests_dropped) == ("new", 51)


def test_no_secret_is_stored():
    token = "ghp_" + "a1" * 18
    entries = [
        *asked(f"use {token}"),
        *ran(f"T={token} deploy {token}", 1, f"error: bad {token}"),
        Entry("answer", token),
    ]
    assert b"ghp_" not in msgspec.json.encode(read_ledger(entries))


EVENTS = st.one_of(
    st.sampled_from(["go on", "yes", "修复", "x" * 400]).map(asked),
    st.builds(ran, st.sampled_from(["make", "lint", "make && lint", "cat a"]), st.integers(0, 1)),
    st.just("save"),
    st.integers(0, 4),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(EVENTS, max_size=25))
def test_saves_and_compactions_at_any_moment_change_nothing(events):
    """A number is a compaction after which Codex sends that many requests again."""
    whole, history, ledger = [], [], Ledger()
    for position, event in enumerate(events):
        if isinstance(event, list):
            whole += event
            history += event
            continue
        ledger = stored(read_ledger(history, ledger))
        if event != "save":
            newest = [entry for entry in history if entry.kind == "request"][::-1]
            history = newest[:event][::-1] + compaction(str(position))
    ledger, expected = read_ledger(history, ledger), read_ledger(whole)
    assert ledger.work == expected.work
    assert [text[:300] for text in ledger.requests] == [text[:300] for text in expected.requests]
    assert read_ledger(history, ledger) == ledger
