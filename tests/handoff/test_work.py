import json

import pytest

from relay_addon.handoff.tools import File, PlanStep
from relay_addon.handoff.transcript import Entry
from relay_addon.handoff.work import MAX_FILES, Work, read_work

DONE = "Success. Updated the following files:\n"
REFUSED = "apply_patch verification failed: Failed to find expected lines in /p/b.py:\nx"


def tool(name, arguments, result):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return [Entry("call", text, name, "1"), Entry("result", result, call_id="1")]


def ended(code, output=""):
    return f"Chunk ID: 1\nWall time: 1 seconds\nProcess exited with code {code}\nOutput:\n{output}"


def run(command, code, output="", **more):
    return tool("exec_command", {"cmd": command, **more}, ended(code, output))


def printed(text, state="completed"):
    return f"Script {state}\nWall time 0.1 seconds\nOutput:\n\n{text}"


def record(**fields):
    return json.dumps({"chunk_id": "1", "wall_time_seconds": 1, **fields})


def patch(path):
    return f"*** Begin Patch\n*** Update File: {path}\n@@\n+*** Add File: quoted\n*** End Patch"


def patching(*paths):
    return "".join(f"text(await tools.apply_patch({json.dumps(patch(p))}));" for p in paths)


def failing(entries, earlier=None):
    return [failure.command for failure in read_work(entries, earlier or Work()).failures]


def paths(entries):
    return [file.path for file in read_work(entries, Work()).files]


@pytest.mark.parametrize(
    "entries",
    [
        tool("apply_patch", patch("é/a b.py"), f"Exit code: 0\nOutput:\n{DONE}"),
        tool("apply_patch", {"patchText": patch("é/a b.py")}, DONE),
        tool(
            "shell",
            {"command": ["apply_patch", patch("é/a b.py")]},
            json.dumps({"output": DONE, "metadata": {"exit_code": 0}}),
        ),
        run(f"cd é && apply_patch <<'EOF'\n{patch('a b.py')}\nEOF", 0),
        tool("exec", patching("é/a b.py"), printed("{}")),
        tool("exec", patching("é/a b.py", "b.py"), printed(f"{{}}\n{REFUSED}", "failed")),
        tool("exec", f"try {{ {patching('é/a b.py', 'b.py')} }} catch {{}}", printed(REFUSED)),
        tool(
            "exec",
            patching("é/a b.py") + "await tools.exec_command({cmd: 'make'})",
            printed("", "running with cell ID 1"),
        ),
        tool("edit", {"filePath": "é/a b.py"}, "Edit applied successfully."),
        tool("write", {"filePath": "é/a b.py"}, "Wrote file successfully."),
    ],
)
def test_a_patch_that_succeeded_changes_a_file(entries):
    assert paths(entries) == ["é/a b.py"]


@pytest.mark.parametrize(
    "entries",
    [
        tool("apply_patch", patch("b.py"), REFUSED),
        tool("apply_patch", patch("b.py"), DONE)[:1],
        tool("exec", patching("b.py"), printed("SyntaxError: Unexpected token", "failed")),
        tool("exec", patching("b.py"), "aborted by user after 3s"),
        tool("edit", {"filePath": "b.py"}, "Could not find oldString in the file."),
        run(f"cat > example.txt <<EOF\n{patch('b.py')}\nEOF", 0),
    ],
)
def test_any_other_patch_changes_nothing(entries):
    assert paths(entries) == []


def test_moves_and_deletions():
    text = "*** Begin Patch\n*** Update File: a\n*** Move to: b\n*** Delete File: c\n*** End Patch"
    files = read_work(tool("apply_patch", text, DONE), Work()).files
    assert files == (File("a", deleted=True), File("b"), File("c", deleted=True))


def test_the_oldest_files_are_dropped_and_counted():
    entries = [e for n in range(MAX_FILES + 5) for e in tool("apply_patch", patch(n), DONE)]
    work = read_work(entries, Work())
    assert (work.files[0].path, work.files_dropped) == ("5", 5)
    assert read_work(entries, work) == work


def test_the_latest_accepted_plan_gives_the_open_steps():
    states = {"a": "completed", "b": "in_progress", "c": "pending"}
    plan = {"plan": [{"step": step, "status": status} for step, status in states.items()]}
    todos = {"todos": [{"content": step, "status": status} for step, status in states.items()]}
    for entries in (
        tool("update_plan", plan, "Plan updated"),
        tool("exec", f"await tools.update_plan({json.dumps(plan)})", printed("")),
        tool("todowrite", todos, json.dumps(todos["todos"])),
    ):
        work = read_work(entries + tool("update_plan", {"plan": []}, "unsupported call"), Work())
        assert work.open_steps == (PlanStep("b", started=True), PlanStep("c"))
        assert not read_work(tool("update_plan", {"plan": []}, "Plan updated"), work).open_steps


MAKE = "const r = await tools.exec_command({cmd: 'make'});"
BOTH = "for (const cmd of ['ls', 'make']) { const r = await tools.exec_command({cmd}); %s }"
RUNNING = "Chunk ID: 1\nProcess running with session ID 7\nOutput:\n"


@pytest.mark.parametrize(
    "entries",
    [
        run("make", 2),
        tool("shell_command", {"command": "make"}, "Exit code: 2\nWall time: 1 seconds\nOutput:\n"),
        tool(
            "shell",
            {"command": ["bash", "-lc", "make"]},
            json.dumps({"output": "", "metadata": {"exit_code": 2}}),
        ),
        tool("exec_command", {"cmd": "make"}, RUNNING)
        + tool("write_stdin", {"session_id": 7}, RUNNING)
        + tool("write_stdin", {"session_id": 7}, ended(2)),
        tool("exec", MAKE + "text(r)", printed(record(exit_code=2, output='{"exit_code":0}'))),
        tool("exec", MAKE + "text(r)", printed("", "running with cell ID 3"))
        + tool("wait", {"cell_id": "3"}, printed(record(exit_code=2))),
        tool("exec", MAKE + "text(r)", printed(record(session_id=7)))
        + tool(
            "exec", "text(await tools.write_stdin({session_id: 7}))", printed(record(exit_code=2))
        ),
        tool("exec", BOTH % "text(r)", printed(f"{record(exit_code=0)}\n{record(exit_code=2)}")),
        tool("exec", BOTH % "text('exit=' + r.exit_code)", printed("exit=0\nexit=2")),
        tool("exec", BOTH % "text(r.output)", printed("a.c\nmake: *** [all] Error 1")),
        tool("bash", {"command": "make"}, "\x1b[31mmake: *** [all] Error 1"),
    ],
)
def test_a_failure_is_seen_in_every_style_and_cleared_by_a_pass(entries):
    assert failing(entries) == ["make"]
    assert failing(run("make", 0), read_work(entries, Work())) == []
    if len(entries) > 2:
        assert failing(entries[2:], read_work(entries[:2], Work())) == ["make"]


@pytest.mark.parametrize(
    "entries",
    [
        run("rg -n 'a;b' src", 1),
        run("cd src && git grep x", 1),
        run("make; ps aux | grep x", 1),
        run("cat a.py && rg x", 1, "raise Error"),
        run("git diff --quiet", 1),
        run("make", 0, "Process exited with code 1"),
        tool("bash", {"command": "cat build.log"}, "error: old news"),
        tool("exec_command", {"cmd": "serve"}, RUNNING)
        + tool("write_stdin", {"session_id": 7, "chars": "\x03"}, ended(130)),
    ],
)
def test_what_is_no_failure(entries):
    assert failing(entries) == []


@pytest.mark.parametrize(
    "note", ["User aborted the command", "shell tool terminated command after exceeding timeout"]
)
def test_a_command_that_opencode_stopped_has_not_passed(note):
    stopped = f"(no output)\n\n<shell_metadata>\n{note}\n</shell_metadata>"
    entries = run("make", 2, "error: no rule") + tool("bash", {"command": "make"}, stopped)
    assert failing(entries) == ["make"]


@pytest.mark.parametrize(
    ("failed", "passed", "cleared"),
    [
        ("go test ./x", "env GOCACHE=/c go  test ./x 2>&1", True),
        ("ls; pytest", "ruff check && pytest", True),
        ("pytest && git diff", "pytest", True),
        ("rg x missing", "rg x missing", True),
        ("pytest && git diff", "git diff", False),
        ("E2E=1 pytest", "pytest", False),
        ("pytest", "pytest tests/a.py", False),
        ("pytest", "pytest || true", False),
        ("pytest", "pytest | tail", False),
        ("pytest", "pytest; echo done", False),
        ("pytest", "cat <<EOF\npytest\nEOF", False),
        ("cd a && npm test", "cd b && npm test", False),
    ],
)
def test_what_counts_as_passing_since(failed, passed, cleared):
    assert failing(run(failed, 2) + run(passed, 0)) == ([] if cleared else [failed])


def test_a_wider_pass_is_noted_but_clears_nothing():
    work = read_work(run("go test ./x -run A", 1) + run("go test ./...", 0), Work())
    assert [failure.similar_pass for failure in work.failures] == ["go test ./..."]


def test_an_older_failure_outlasts_newer_ones_and_typos():
    typos = [entry for n in range(20) for entry in run(f"cat {n}", 1)]
    assert failing(run("make", 2) + run("lint", 1) + typos + run("lint", 0))[0] == "make"


def test_one_line_of_output_is_kept():
    output = "collected 3\nFAILED tests/a.py::test_b\nmore\n"
    (failure,) = read_work(run("pytest", 1, output, workdir="/p"), Work()).failures
    assert (failure.exit_code, failure.folder) == (1, "/p")
    assert failure.error == "FAILED tests/a.py::test_b"
