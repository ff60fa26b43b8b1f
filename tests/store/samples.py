"""Stored values in which no field has its default."""

from relay_addon.handoff.ledger import Ledger, Place
from relay_addon.handoff.quota import Quota, Window
from relay_addon.handoff.records import Delivery, Handoff, SessionState
from relay_addon.handoff.summary import Summary
from relay_addon.handoff.tools import File, PlanStep, Run
from relay_addon.handoff.work import Check, Failure, Work
from relay_addon.store import Key

NOW = 1_800_000_000.25
DAY = 86400
KEY = Key("0198c0de-0000-7000-8000-000000000001", "work")

SUMMARY = Summary(
    "A parser for 'dates', 100% «ünïcode» 日本語 🙂.",
    "Half done;\nthe tests fail.",
    ('Keep "it" small.', "No \\ escapes."),
    ("parser.py", "año.py"),
)
HANDOFF = Handoff("a", SUMMARY, 30, "gpt-5.5", 85, NOW, NOW + 5 * 3600)
BLOCK = "<context_handoff>\n<session_summary>A &amp; B</session_summary>\n</context_handoff>"
DELIVERY = Delivery("z", "a", "It hit its limit.", BLOCK, ("reasoning",), HANDOFF, NOW - 60)
FAILURE = Failure(
    "CI=1 make", "/p", 2, "No rule", (Check("make", "/p", ("CI=1",)),), True, "make a"
)
WORK = Work(
    files=(File("old.py", deleted=True),),
    files_dropped=1,
    open_steps=(PlanStep("Test it", started=True),),
    steps_dropped=2,
    failures=(FAILURE,),
    running=(("7", Run("make watch", "/p")),),
)
STATE = SessionState(
    account="a",
    limit="codex_mini",
    refused_by="a",
    refused_at=NOW - 1,
    resume_id="root",
    billed_at=NOW - 2,
    tip="tip",
    block=BLOCK,
    block_is_stored=True,
    summaries=(SUMMARY,),
    ledger=Ledger(("Write a parser",), 3, WORK, "It fails.", Place("c1", 1, "d1")),
    compacted_steps=40,
    summarised_steps=70,
    makers={"d2": "z"},
    removed={"a": frozenset({"d2"})},
    owed=True,
    stale=("d3",),
)
QUOTA = Quota((Window(88.5, 18000, NOW + 900),), "codex_mini", "mini", NOW, True, NOW + 800)


def fill(store):
    store.save(KEY, STATE, NOW, handoffs=[HANDOFF], deliveries=[DELIVERY])
    store.save_quota("a", "a@example.test", QUOTA)


def assert_filled(store):
    assert store.load(KEY, NOW)[:2] == (STATE, HANDOFF)
    assert store.pending(NOW) == [(KEY, HANDOFF)]
    assert store.delivered() == [(KEY, DELIVERY)]
    assert store.sessions() == [(KEY, "a", NOW)]
    assert store.quotas() == [("a", "a@example.test", QUOTA)]
    assert store.find_by_tip("work", ["tip"]) == {"tip": KEY.session_id}
