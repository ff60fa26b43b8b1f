"""Reads a tool call as the actions that it asks for, and its result as how they went."""

import json
import re
import shlex
from typing import NamedTuple

import msgspec

from relay_addon.handoff.script import find_tool_calls
from relay_addon.handoff.shell import MAX_FOLDER, join_path, read_steps
from relay_addon.handoff.transcript import Entry


class File(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str
    deleted: bool = False


class PlanStep(msgspec.Struct, frozen=True, omit_defaults=True):
    text: str
    started: bool = False


class Run(msgspec.Struct, frozen=True):
    command: str
    folder: str = ""


class Poll(NamedTuple):
    """A look at a command that was still running."""

    session: str
    interrupts: bool


class Patch(NamedTuple):
    files: list[File]


class Plan(NamedTuple):
    open_steps: list[PlanStep]


class Script(NamedTuple):
    actions: list[Run | Poll | Patch | Plan]
    commands: list[Run | Poll]
    prints_exit_codes: bool


class Wait(NamedTuple):
    """A look at a script that was still running."""

    cell: str


type Action = Run | Poll | Patch | Plan | Script | Wait


class Outcome(NamedTuple):
    """How a command stands: ended with `exit_code`, running as `session`, or neither is known."""

    output: str
    exit_code: int | None = None
    session: str = ""


_SHELL_TOOLS = ("exec_command", "shell", "shell_command", "local_shell", "container.exec", "bash")
_PATCH_FILE = re.compile(r"^\*\*\* (Add File|Update File|Delete File|Move to): (.++)", re.MULTILINE)
_SHELL_PATCH = re.compile(r"(?:^|[\s;&|])apply_?patch\b")
_PATCHED = re.compile(
    r"Success\. Updated the following files|Edit applied successfully|Wrote file successfully"
)
_HEADER = re.compile(
    r"^(?:(?:Process exited with code|Exit code:) (-?\d{1,10})"
    r"|Process running with session ID (\d++))",
    re.MULTILINE,
)
_JSON_STATE = re.compile(r'"(?:exit_code": ?(-?\d{1,10})|session_id": ?(\d++))')
_JSON_OUTPUT = re.compile(r'"(?:output|stderr)": ?("(?:[^"\\]++|\\.)++")')
_PRINTED_STATE = re.compile(
    r"""\b(?:exit(?:[ _]?code)?["']?[ :=]{1,3}+(?:(-?\d{1,10})\b|undefined|null)
           | session(?:[ _]?id)?[ :=]{1,3}+(\d++)\b)""",
    re.IGNORECASE | re.VERBOSE,
)


def read_call(call: Entry) -> Action | None:
    if call.name == "exec" and "tools." in call.text:
        actions = (_action(*found) for found in find_tool_calls(call.text))
        known = [action for action in actions if isinstance(action, Run | Poll | Patch | Plan)]
        commands = [action for action in known if isinstance(action, Run | Poll)]
        return Script(known, commands, "exit_code" in call.text or ".session_id" in call.text)
    return _action(call.name, _decode(call.text) or call.text)


def _action(name: str, argument: object) -> Action | None:
    match name, argument:
        case "apply_patch" | "patch", (
            str(text) | {"input": str(text)} | {"patchText": str(text)} | {"patch": str(text)}
        ):
            return _patch(text, "")
        case "edit" | "write" | "multiedit", {"filePath": str(path)}:
            return Patch([File(path)])
        case ("update_plan", {"plan": list(steps)}) | ("todowrite", {"todos": list(steps)}):
            return Plan([step for step in map(_open_step, steps) if step])
        case "write_stdin", {"session_id": str(session) | int(session), **rest}:
            typed = rest.get("chars")
            return Poll(str(session), isinstance(typed, str) and "\x03" in typed)
        case "wait", {"cell_id": str(cell) | int(cell)}:
            return Wait(str(cell))
        case _, dict(fields) if name in _SHELL_TOOLS:
            return _shell_action(fields)
        case "exec_command", _:
            return Run("")
    return None


def _shell_action(fields: dict[str, object]) -> Run | Patch:
    folder = fields.get("workdir") or fields.get("working_directory")
    folder = folder if isinstance(folder, str) and len(folder) <= MAX_FOLDER else ""
    match fields.get("cmd") or fields.get("command"), fields.get("commands"):
        case (str(command), _) | ([_, *_, "-lc" | "-c" | "-Command", str(command)], _):
            pass
        case ["apply_patch" | "applypatch", str(text)], _:
            return _patch(text, folder)
        case list(words), _:
            command = shlex.join(word for word in words if isinstance(word, str))
        case _, list(lines):
            command = "\n".join(line for line in lines if isinstance(line, str))
        case _:
            command = ""
    before, begins, text = command.partition("*** Begin Patch")
    if begins and _SHELL_PATCH.search(before):
        steps = read_steps(before, folder)
        return _patch(text, steps[-1].folder if steps else folder)
    return Run(command, folder)


def _patch(text: str, folder: str) -> Patch:
    files: list[File] = []
    for verb, path in _PATCH_FILE.findall(text):
        if verb == "Move to" and files:
            files[-1] = File(files[-1].path, deleted=True)
        files.append(File(join_path(folder, path.strip()), verb == "Delete File"))
    return Patch(files)


def _open_step(step: object) -> PlanStep | None:
    match step:
        case {"status": "completed" | "cancelled"}:
            return None
        case {"step": str(text), **rest} | {"content": str(text), **rest}:
            return PlanStep(text, rest.get("status") == "in_progress")
    return None


def patch_succeeded(result: str) -> bool:
    outcome = read_outcome(result)
    return outcome.exit_code == 0 or bool(_PATCHED.match(outcome.output))


def plan_accepted(result: str) -> bool:
    """Codex confirms a plan in words; opencode sends the list back."""
    return result.startswith(("Plan updated", "[", "{"))


def read_outcome(result: str) -> Outcome:
    """Reads the result of a direct call, in any of the forms that Codex has used."""
    match _decode(result):
        case {"output": str(output), "metadata": {"exit_code": int(code)}}:
            return Outcome(output, code if abs(code) < 2**32 else 1)
        case [*_, {"outcome": {"exit_code": int(code)}, "stderr": str(output)}]:
            return Outcome(output, code if abs(code) < 2**32 else 1)
    header, has_output, output = result.partition("\nOutput:")
    if has_output and (state := _HEADER.search(header)):
        return _outcome(output.lstrip("\n"), state)
    return Outcome(result)


def read_printed_outcomes(printed: str, script: Script) -> list[Outcome]:
    """The outcomes that a script printed: as JSON or, if it reads `exit_code`, in its own words."""
    if script.prints_exit_codes or '"wall_time_seconds"' in printed:
        lines = [line for line in _json_records(printed) if _JSON_STATE.search(line)]
        if lines:
            return [_json_outcome(line) for line in lines]
    states = list(_PRINTED_STATE.finditer(printed)) if script.prints_exit_codes else []
    if len(states) == 1:
        return [_outcome(printed.replace(states[0][0], ""), states[0])]
    ends = [state.start() for state in states[1:]] + [len(printed)]
    return [_outcome(printed[s.end() : end], s) for s, end in zip(states, ends, strict=False)]


def _json_records(printed: str) -> list[str]:
    """Cuts at each object's start. Codex shortens long output, so the JSON may not parse."""
    return re.split(r'\{(?=\s*+"\w++":)', printed)


def _json_outcome(record: str) -> Outcome:
    quoted = _JSON_OUTPUT.search(record)
    output = _decode(quoted[1]) if quoted else ""
    states = sorted(_JSON_STATE.finditer(record), key=lambda state: not state[1])
    return _outcome(output if isinstance(output, str) else "", states[0])


def _outcome(output: str, state: re.Match[str]) -> Outcome:
    code, *session = state.groups()
    return Outcome(output, int(code) if code else None, "".join(filter(None, session)))


def _decode(text: str) -> object:
    if not text.lstrip().startswith(("{", "[", '"')):
        return None
    try:
        return json.loads(text, strict=False)
    except ValueError, RecursionError:
        return None
