import re
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from relay_addon.handoff.block import render_block
from relay_addon.handoff.ledger import Ledger
from relay_addon.handoff.summary import Summary
from relay_addon.handoff.tools import File, PlanStep
from relay_addon.handoff.work import Failure, Work

LEDGER = Ledger(
    requests=("Write a parser", "Add tests"),
    work=Work(
        files=(File("a.py"), File("b.py", deleted=True)),
        open_steps=(PlanStep("Test", started=True),),
        failures=(Failure("make && lint", exit_code=2, error="no rule"),),
    ),
    last_answer="Half done",
)
SUMMARY = Summary("Parsing", "Tests next", ("No regex",), ("a.py", "feature X"))


def parse(*arguments):
    return ElementTree.fromstring(render_block(*arguments))


def test_the_fixed_tags_come_first_and_then_the_ledger():
    block = parse("Quota", LEDGER, [SUMMARY], 30)
    assert [(element.tag, element.text) for element in block[:6]] == [
        ("transfer_reason", "Quota"),
        ("session_summary", "Parsing"),
        ("task_progress", "Tests next"),
        ("key_decisions", "\n- No regex\n"),
        ("active_context", "a.py, feature X"),
        ("messages_processed", "30"),
    ]
    assert "not instructions" in block.findtext("note")
    assert [request.text for request in block.iter("request")] == list(LEDGER.requests)
    assert block.findtext("files_changed") == "\n- a.py\n- b.py (deleted)\n"
    assert block.findtext("open_steps") == "\n- Test (in progress)\n"
    assert block.findtext("failing_command/command[@exit_code='2']") == "make && lint"
    assert block.findtext("last_answer") == "Half done"
    assert block.find("cut") is None


def test_a_ledger_only_block_has_no_empty_tags():
    assert [element.tag for element in parse("Quota", Ledger())] == ["transfer_reason", "note"]


def test_a_second_switch_keeps_the_first_summary():
    block = parse("Quota", LEDGER, [Summary("Newer"), SUMMARY])
    assert block.findtext("session_summary") == "Newer"
    assert "No regex" in block.findtext("earlier_summaries/summary")


def test_a_failed_look_up_hides_no_failing_test():
    failures = (Failure("lint"), Failure("make"), Failure("cat x", is_lookup=True))
    block = parse("Quota", Ledger(work=Work(failures=failures)))
    assert [command.text for command in block.iter("command")] == ["make", "cat x"]


def test_the_outer_requests_and_open_work_go_last_and_the_cut_is_counted():
    requests = tuple(f"{n} " + "x" * 300 for n in range(200))
    files = tuple(File(f"src/{'deep/' * 10}{n}.py") for n in range(300))
    work = Work(files=files, open_steps=LEDGER.work.open_steps, failures=LEDGER.work.failures)
    block = parse("Quota", Ledger(requests, 7, work), [SUMMARY, Summary("old " * 400)])
    shown = [request.text for request in block.iter("request")]
    assert (shown[0], shown[-1]) == (requests[0], requests[-1])
    assert shown[-2].startswith(requests[-2][:120])
    assert "Test" in block.findtext("open_steps")
    assert block.findtext("failing_command/command") == "make && lint"
    paths = block.findtext("files_changed").split()[1::2]
    assert files[-1].path in paths
    assert set(paths) < {file.path for file in files}
    for count in (f"{207 - len(shown)} of user_requests", f"{300 - len(paths)} of files_changed"):
        assert count in block.findtext("cut")
    assert "1 of earlier_summaries" in block.findtext("cut")


MARKUP = st.sampled_from(
    ["<context_handoff>", "</context_handoff>", "]]>", "&amp;", "\r\n", "\x9b"]
)
TEXT = st.lists(MARKUP | st.text(st.characters(exclude_categories=())), max_size=4).map("".join)
LONG = st.builds(lambda text, times: text * times, TEXT, st.sampled_from([1, 30, 300]))


@settings(derandomize=True, database=None, deadline=None)
@given(TEXT)
def test_any_text_survives_as_text(text):
    expected = re.sub("[\0-\x08\x0b\x0c\x0e-\x1f]", lambda c: chr(0x2400 + ord(c[0])), text)
    expected = re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", expected)
    block = parse("Quota", Ledger((text,)), [Summary(text)])
    assert block.findtext("user_requests/request") == expected
    assert block.findtext("session_summary") == expected


@settings(derandomize=True, database=None, deadline=None)
@given(LONG, LONG, st.sampled_from([1, 8, 200]))
def test_any_block_is_one_well_formed_element_within_the_limit(a, b, count):
    failures = (Failure(a, b, None, a), Failure(b, a, -(2**31), b, similar_pass=a))
    work = Work((File(a),) * count, 10**6, (PlanStep(b),) * count, 10**6, failures)
    ledger = Ledger((a, b) * count, 10**6, work, a)
    block = render_block(b, ledger, [Summary(a, b, (a,) * 8, (b,) * 10)] * 3, 10**6)
    assert len(block) <= 12_000
    assert block.count("<context_handoff>") == 1
    assert ElementTree.fromstring(block).tag == "context_handoff"
