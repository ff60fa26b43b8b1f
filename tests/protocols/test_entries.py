import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relay_addon.handoff.ledger import read_ledger
from relay_addon.handoff.transcript import Entry
from relay_addon.protocols.entries import read_entries

PICTURE = "iVBORw0KGgo" + "AAAB" * 30


def user(*texts, kinds=None):
    return {
        "type": "message",
        "role": "user",
        "content": [{"type": "input_text", "text": text} for text in texts],
        "internal_chat_message_metadata_passthrough": {"content_item_kinds": kinds},
    }


def requests(*items):
    return [entry.text for entry in read_entries(items) if entry.kind == "request"]


def test_responses_and_chat_read_alike():
    responses = [
        {"type": "additional_tools", "role": "developer", "tools": []},
        {"type": "message", "role": "developer", "content": "Be brief."},
        user("List"),
        {"type": "reasoning", "encrypted_content": "opaque"},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Yes"}]},
        {"type": "function_call", "name": "bash", "arguments": "{}", "call_id": "1"},
        {"type": "function_call_output", "call_id": "1", "output": "a.py"},
    ]
    call = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
    chat = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "List"},
        {"role": "assistant", "content": "Yes", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "a.py"}]},
    ]
    assert read_entries(iter(responses)) == read_entries(chat)
    assert read_entries(chat) == [
        Entry("system", "Be brief."),
        Entry("request", "List"),
        Entry("answer", "Yes"),
        Entry("call", "{}", "bash", "1"),
        Entry("result", "a.py", call_id="1"),
    ]


@pytest.mark.parametrize(
    "wrapper",
    [
        "# AGENTS.md instructions for /p\n\n<INSTRUCTIONS>\nUse pytest.\n</INSTRUCTIONS>",
        "<environment_context>\n  <cwd>/p</cwd>\n</environment_context>",
        "<user_action>\n<action>review</action>\n</user_action>\n",
        "<turn_aborted>The user interrupted.</turn_aborted>",
        "<skill>\n<name>x</name>\n</skill>",
        "<user_shell_command>ls</user_shell_command>",
        '<hook_prompt hook_run_id="1">Go on</hook_prompt>',
        "<system-reminder>Plan mode</system-reminder>",
    ],
)
def test_wrappers_are_context(wrapper):
    assert read_entries([user(wrapper)]) == [Entry("context", wrapper.strip())]
    assert requests(user(wrapper, "Fix it"), user(f"{wrapper}\nAnd this")) == ["Fix it", "And this"]


@pytest.mark.parametrize(
    "text",
    ["<div>why is this red?</div>", "<skill> is parsed wrongly", "# Plan\nDo it", "修复 🐛 خطأ"],
)
def test_what_only_looks_like_a_wrapper_is_a_request(text):
    assert requests(user(text)) == [text]


def test_stated_origins_beat_the_format():
    typed = "<environment_context>x</environment_context>"
    assert requests(user("Anything", typed, kinds=["new.wrapper", "user.text"])) == [typed]


@pytest.mark.parametrize("kinds", [None, ["user.text"]])
def test_editor_context_is_split_off(kinds):
    text = (
        "# Context from my IDE setup:\n\n## Open tabs:\n- a.py\n\n## My request for Codex:\nFix\n"
    )
    assert requests(user(text, kinds=kinds)) == ["Fix"]


def test_a_file_that_opencode_attaches_is_context():
    note = 'Called the Read tool with the following input: {"filePath":"a"}'
    assert requests(user("Explain @a", note, "the file's text")) == ["Explain @a"]


def test_a_subagents_task_is_a_request_and_its_report_is_not():
    def message(kind):
        parts = [
            {"type": "input_text", "text": f"Message Type: {kind}"},
            {"type": "encrypted_content", "encrypted_content": "opaque"},
        ]
        return {"type": "agent_message", "content": parts}

    assert requests(message("NEW_TASK"), message("FINAL_ANSWER")) == ["Message Type: NEW_TASK"]


def test_compactions_are_marked_and_told_apart():
    entries = read_entries(
        [
            user("What did we do so far?"),
            {"type": "compaction", "encrypted_content": "one"},
            {"type": "compaction", "encrypted_content": "two"},
            user("Another language model started to solve this problem and produced a summary…"),
        ]
    )
    assert [entry.kind for entry in entries] == ["compaction"] * 4 + ["context"]
    assert len({entry.call_id for entry in entries[:4]}) == 4


def test_images_never_enter():
    url = f"data:image/png;base64,{PICTURE}"
    message = user("<image name=[Image #1]>", "</image>", "What is this?")
    message["content"].insert(1, {"type": "input_image", "image_url": url})
    output = {"type": "function_call_output", "output": f'see {url} and {{"data":"{PICTURE}"}}'}
    alone = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
    assert [entry.text for entry in read_entries([message, output, alone])] == [
        "What is this?",
        'see [data] and {"data":"[image]"}',
        "[image]",
    ]


NAMES = st.sampled_from(
    [
        *("type", "role", "content", "text", "output", "arguments", "name", "tool_calls"),
        *("function", "user", "assistant", "tool", "function_call", "function_call_output"),
        *("compaction", "encrypted_content", "local_shell_call", "action", "\ud800"),
    ]
)
VALUES = st.recursive(
    st.none() | st.integers() | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=8,
)
ITEMS = st.fixed_dictionaries(
    {},
    optional=dict.fromkeys(("type", "role"), NAMES | VALUES)
    | dict.fromkeys(("content", "output", "arguments", "tool_calls", "call_id"), VALUES),
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(ITEMS | VALUES, max_size=4))
def test_oddly_typed_items_yield_only_text_that_can_be_stored(items):
    entries = read_entries(items)
    assert all(field.encode().decode() == field for entry in entries for field in entry)
    assert len(read_ledger(entries).requests) <= len(items)
