import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relay_addon.handoff.summary import Summary, parse_summary

FIELDS = {
    "summary": "Fix the export.",
    "taskProgress": "One test fails.",
    "keyDecisions": ["Use csv.writer"],
    "activeEntities": ["export.py", "write_rows"],
}
ANSWER = json.dumps(FIELDS)
SUMMARY = Summary(
    "Fix the export.", "One test fails.", ("Use csv.writer",), ("export.py", "write_rows")
)
TOKEN = "ghp_" + "Zq7x" * 9
# Written by SmolLM2-360M-Instruct (Q8_0) under llama.cpp, at temperature 0.1.
RECORDED = json.loads(Path(__file__).with_name("small_model_answers.json").read_bytes())
seeded = settings(derandomize=True, deadline=None)


def parse(**fields):
    return parse_summary(json.dumps({"summary": "Work."} | fields))


@pytest.mark.parametrize(
    "answer",
    [
        ANSWER,
        f"```json\n{json.dumps(FIELDS, indent=2)}\n```",
        f"Here's the {{note}} you asked for: {ANSWER} It's \"done\" }}",
        f'The call was {{"cmd": "ls"}}.\n{ANSWER}',
        f'{{"summary": "..."}}\n{ANSWER}',
        f'<think>Perhaps {{"summary": "a draft"}}</think>{ANSWER}',
        f'Perhaps {{"summary": "a draft"}}\n</think>\n{ANSWER}',
        json.dumps({"handoff": FIELDS}),
        json.dumps([FIELDS]),
        json.dumps({"count": 3, "done": False, "next": None} | FIELDS),
        repr(FIELDS),
        ANSWER.replace("taskP", "task_p").replace("keyD", "Key D").replace("summary", "Summary"),
        ANSWER.replace("]", ",]").replace("}", ",}"),
        ANSWER.replace(", ", "\n"),
        ANSWER.replace('.", ', '." '),
        ANSWER.replace('.", ', '.", // it\'s "short"\n'),
        ANSWER.replace('"summary"', "summary").replace('"taskProgress"', "taskProgress"),
        ANSWER.replace("Fix the export.", "  Fix the export.\\n"),
    ],
)
def test_wrapping_and_loose_syntax_do_not_matter(answer):
    assert parse_summary(answer) == SUMMARY


@pytest.mark.parametrize(
    "text",
    [
        "one\ntwo",
        'It said "no", then left',
        'row["name"] fails',
        r"\d+ in C:\users",
        "a </think> b",
    ],
)
def test_unescaped_text_is_kept(text):
    assert parse_summary(f'{{"summary": "{text}", "taskProgress": "b"}}') == Summary(text, "b")


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "I cannot summarise this.",
        "summary: no object here",
        '["summary"]',
        "{}",
        '{"summary": ',
        '{"summary": " "}',
        '{"summary": null, "taskProgress": "Half done."}',
        '{"summary": 7}',
        '{"error": {"message": "overloaded"}}',
        '{"summary": "string", "taskProgress": "string"}',
        '{"summary": "<summary>"}',
        '{"summary": "What the user wants, their constraints, and what was found out."}',
        '{"summary": {"type": "string"}}',
        f"<think>Perhaps {ANSWER}",
    ],
)
def test_an_unusable_answer_gives_none(answer):
    assert parse_summary(answer) is None


def test_a_cut_off_answer_keeps_what_came_before_but_no_half_item():
    for end in range(ANSWER.index(', "taskProgress"'), len(ANSWER)):
        found = parse_summary(ANSWER[:end])
        assert found.summary == SUMMARY.summary
        assert SUMMARY.task_progress.startswith(found.task_progress)
        assert found.active_entities == tuple(
            name for name in SUMMARY.active_entities if f'"{name}"' in ANSWER[:end]
        )
    assert parse_summary('{"summary": "Fix the') == Summary("Fix the")


def test_values_of_another_shape_are_converted():
    assert parse(
        summary=["One.", "Two."],
        taskProgress={"done": ["a", "b"], "next": "c"},
        keyDecisions=[{"choice": "csv", "reason": "built in"}, None, "", "N/A"],
        activeEntities="- a.py\n2. b.py\n\n* a.py",
    ) == Summary(
        "One.\nTwo.", "done: a; b\nnext: c", ("choice: csv; reason: built in",), ("a.py", "b.py")
    )


def test_every_field_is_clamped():
    items = [f"{n} " + "x" * 500 for n in range(20)]
    clipped = tuple(item[:240] for item in items)
    assert parse(
        summary="界" * 50_000, taskProgress="p" * 5000, keyDecisions=items, activeEntities=items
    ) == Summary("界" * 2000, "p" * 1200, clipped[:8], clipped[:10])


def test_secrets_are_masked_before_the_clamp_can_split_them():
    found = parse(
        summary="x" * 1985 + f" {TOKEN}",
        taskProgress={TOKEN: TOKEN},
        keyDecisions=["x" * 225 + f" {TOKEN}", TOKEN[:2] + "\0" + TOKEN[2:]],
        activeEntities="-----BEGIN PRIVATE KEY-----\n" + "Zq7x" * 16,
    )
    assert "Zq7x" not in repr(found)
    assert found.summary.endswith("[masked]")


def test_what_a_database_or_terminal_would_choke_on_is_removed():
    assert parse(summary="a\0b\ud800c\x1b😀").summary == "abc😀"


@seeded
@given(st.text("a \"'\\/{}[],:\n界😀").map("x{}x".format), st.sampled_from([None, 2]))
def test_valid_json_is_read_exactly(text, indent):
    answer = json.dumps({"summary": text, "other": [text, 1], "taskProgress": text}, indent=indent)
    assert parse_summary(answer) == Summary(text, text)


@seeded
@given(st.lists(st.sampled_from([*"{}[]\"',:\\ \na\0", r"\ud800", r"\u12", '"keyDecisions":'])))
def test_no_damage_after_the_summary_loses_it(pieces):
    found = parse_summary('{"summary": "Work.",\n"taskProgress": "' + "".join(pieces))
    assert found.summary == "Work."
    assert b"\0" not in "".join((found.task_progress, *found.key_decisions)).encode()


@pytest.mark.parametrize("unit", ["{", "[", '"', " ", "\\", "{a,", '{"summary":', '" ][{', '"a",'])
def test_a_megabyte_of_repetition_is_survived(unit):
    answer = '{"summary": "Work.", "keyDecisions": [' + unit * (1_000_000 // len(unit))
    assert parse_summary(answer).summary == "Work."


@pytest.mark.parametrize(
    ("mistake", "field", "expected"),
    [
        ("unescaped quotes", "task_progress", '12: out.write(",.join(row))'),
        ("empty template slots", "key_decisions", ()),
        ("an invented key", "active_entities", ("fetchUser", "fetchOrders", "update README")),
        (
            "a loop up to the token limit",
            "key_decisions",
            (
                "Rename config option timeout to timeout_ms in every module "
                "and keep the old name working.",
            ),
        ),
    ],
)
def test_a_small_models_mistakes_are_read(mistake, field, expected):
    assert getattr(parse_summary(RECORDED[mistake]), field) == expected


def test_a_small_models_answer_in_tags_is_unusable():
    assert parse_summary(RECORDED["tags instead of JSON"]) is None
