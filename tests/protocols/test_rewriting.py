"""A rewrite changes what it means to, and every other value keeps its very bytes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay_addon.handoff.block import render_block
from relay_addon.handoff.ledger import Ledger
from relay_addon.journal import Unreadable
from relay_addon.protocols.body import Body
from relay_addon.protocols.encrypted import digest, without_encrypted
from relay_addon.protocols.placement import place

BLOCK, OLD_BLOCK = (render_block(reason, Ledger()) for reason in ("né\\w", "old"))
TEXT = st.text(max_size=8) | st.sampled_from(
    ['"encrypted_content"', "<context_handoff>", "\\ud800"]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda values: st.lists(values, max_size=2) | st.dictionaries(TEXT, values, max_size=2),
    max_leaves=4,
)
SEALS = st.sampled_from(["mine", "theirs"])
ROLES = st.sampled_from(["system", "developer", "user", "assistant"])
MESSAGES = st.fixed_dictionaries({"role": ROLES, "content": TEXT}, optional={"extra": VALUES})
SEALED = st.fixed_dictionaries({"type": st.just("reasoning"), "encrypted_content": SEALS})
ITEMS = st.lists(MESSAGES | SEALED, min_size=1, max_size=5)
OTHER_FIELDS = st.dictionaries(
    st.sampled_from(["model", "tools", "seed"]) | TEXT, VALUES, max_size=3
)
STYLES = st.fixed_dictionaries(
    {"ensure_ascii": st.booleans(), "separators": st.sampled_from([(",", ":"), (" ,\n", " : ")])}
)


def parsed(document, style):
    return Body.parse(json.dumps(document, **style).encode())


def assert_same_bytes(values, style, data):
    assert all(json.dumps(value, **style).encode() in data for value in values)


@given(OTHER_FIELDS, ITEMS, st.sampled_from(["input", "messages"]), st.none() | TEXT, STYLES)
def test_placing_a_block_adds_it_and_nothing_else(others, items, key, instructions, style):
    document = others | {"instructions": instructions, key: items}
    body = parsed(document, style)
    data = place(body, BLOCK).encode()
    sent = json.loads(data)

    if key == "messages":
        assert sent[key].pop(0) == {"role": "system", "content": BLOCK}
    elif instructions:
        assert sent["instructions"] == f"{instructions}\n\n{BLOCK}"
        sent["instructions"] = instructions
    else:
        leading = [item.get("role") in ("system", "developer") for item in items]
        added = sent[key].pop([*leading, False].index(False))
        assert (added["role"], added["content"][0]["text"]) == ("developer", BLOCK)
    assert list(sent.items()) == list(document.items())
    assert_same_bytes([*others.values(), *items], style, data)
    assert place(Body.parse(place(body, OLD_BLOCK).encode()), BLOCK).encode() == data


@given(OTHER_FIELDS, ITEMS, STYLES)
def test_removing_encrypted_items_removes_those_alone(others, items, style):
    body = parsed(others | {"input": items}, style)
    edited = without_encrypted(body, {digest("theirs")})
    kept = [item for item in items if item.get("encrypted_content") != "theirs"]
    assert json.loads(edited.encode()) == others | {"input": kept}
    assert_same_bytes([*others.values(), *kept], style, edited.encode())
    assert (edited is body) == (kept == items)


@given(st.text(min_size=1))
def test_a_string_as_input_becomes_a_message_after_the_block(prompt):
    sent = json.loads(place(parsed({"input": prompt}, {}), BLOCK).encode())
    assert sent["input"][1:] == [{"role": "user", "content": prompt}]


def test_half_an_emoji_is_mended_and_a_whole_one_left():
    body = Body.parse(rb'{"input":"cut \ud83d, \ud83d\ude00, \\ud83d and \ude00"}')
    assert body.text("input") == "cut \ufffd, 😀, \\ud83d and \ufffd"


@given(st.binary(max_size=6), st.integers(0, 70), st.integers(0, 6))
def test_any_damage_leaves_a_request_or_names_a_cause(noise, start, length):
    whole = b'{"instructions":"Hi","input":[{"role":"user","content":[{"text":"a"}]}]}'
    data = whole[:start] + noise + whole[start + length :]
    try:
        json.loads(data.decode())
    except ValueError:
        with pytest.raises(Unreadable):
            Body.parse(data)
