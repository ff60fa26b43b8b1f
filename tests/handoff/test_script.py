import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relay_addon.handoff.script import find_tool_calls


@pytest.mark.parametrize(
    ("source", "commands"),
    [
        ('text(await tools.exec_command({"cmd": "ls"}));', ["ls"]),
        ("const cmd = 'a ' + \"b\"\nconst r = await tools.exec_command({cmd})", ["a b"]),
        ("const d = 'src'; tools.exec_command({cmd: `ls ${d} \\${HOME} ${f()}`})",
         ["ls src ${HOME} ${f()}"]),
        (r"tools.exec_command({cmd: String.raw`rg \n`})", [r"rg \n"]),
        ("tools.exec_command({cmd: ['a', 'b'].join('\\n')})", ["a\nb"]),
        ("let c = 'a'; c += 'b'; tools.exec_command({...{cmd: c}, tty: true})", ["ab"]),
        ("const [a, b] = await Promise.all([tools.exec_command({cmd: 'a'}), /* then */"
         " tools.exec_command({cmd: 'b'})])", ["a", "b"]),
        ("const all = ['a', 'b']; await Promise.all(all.map(cmd => tools.exec_command({cmd})))",
         ["a", "b"]),
        ("[['x', 'a']].map(async ([n, c]) => { return await tools.exec_command({cmd: c}) })",
         ["a"]),
        ("for (const {c} of [{c: 'a'}, {c: 'b'}]) { text(await tools.exec_command({cmd: c})) }",
         ["a", "b"]),
        ("const run = (cmd) => tools.exec_command({cmd}); await run('a'); await run('b')",
         ["a", "b"]),
        ("async function run(cmd) { return tools.exec_command({cmd}) }\nrun('a')", ["a"]),
        ("try { x.replace(/'/g, ''); tools.exec_command({cmd: 'a'}) } catch (e) {}", ["a"]),
        ("// tools.exec_command({cmd: 'a'})\ntext(\"tools.exec_command({cmd: 'b'})\")", []),
        ("tools.exec_command({cmd: load('c')})", [None]),
    ],
)  # fmt: skip
def test_calls_are_found_with_their_arguments(source, commands):
    assert [call.argument["cmd"] for call in find_tool_calls(source)] == commands


@pytest.mark.parametrize(
    "rest",
    ["let a = 'x';" + "a = a + a;" * 200, "const f = () => f(); f()", "[" * 5000],
    ids=["doubling", "recursion", "nesting"],
)
def test_a_runaway_script_keeps_the_calls_before_it(rest):
    assert find_tool_calls(f"tools.first('a'); {rest}") == [("first", "a")]


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(), st.booleans())
def test_any_string_is_read_as_written(text, escaped):
    source = f"tools.apply_patch({json.dumps(text, ensure_ascii=escaped)})"
    assert find_tool_calls(source) == [("apply_patch", text)]


PIECES = [*"()[]{},;:.=+`'\"\\a1", "=>", "${", "tools.x(", "for(const a of ", ".map(", "function "]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_broken_code_is_read_as_far_as_it_goes(rest):
    assert find_tool_calls(f"tools.first('a');\nnext; {rest}")[0] == ("first", "a")
