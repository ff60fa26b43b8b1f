"""Follows a transcript's tool calls to what they left behind: files, open steps and failures."""

import re
from collections.abc import Iterable

import msgspec

from relay_addon.handoff import shell, tools
from relay_addon.handoff.masking import quote
from relay_addon.handoff.tools import File, Outcome, Patch, Plan, PlanStep, Poll, Run, Script, Wait
from relay_addon.handoff.transcript import Entry

MAX_FILES = 300
MAX_STEPS = 50
MAX_FAILURES = 8
MAX_RUNNING = 8
PATH_LENGTH = 1000
STEP_LENGTH = 500
COMMAND_LENGTH = 2000
ERROR_LENGTH = 200

_SCRIPT_STATE = re.compile(r"Script (completed|failed|running with cell ID (\S{1,40}))")
_REFUSED_PATCH = re.compile(
    r"^(?:\w{0,20}Error: )?(?:apply_patch verification failed|patch rejected|invalid patch).*+",
    re.MULTILINE | re.IGNORECASE,
)
_NOT_RUN = re.compile(r"aborted|.{0,200}?(?:rejected|aborted) by (?:the )?user|The user rejected")


class Failure(msgspec.Struct, frozen=True):
    command: str
    folder: str = ""
    exit_code: int | None = None
    """None if the model was shown only output, and that reads as a failure."""
    error: str = ""
    step: str = ""
    """The part of the command that has to pass, in `step_folder` and with `settings`."""
    step_folder: str = ""
    settings: str = ""
    is_lookup: bool = False


class Work(msgspec.Struct, frozen=True):
    """Files and failures are oldest first."""

    files: tuple[File, ...] = ()
    files_dropped: int = 0
    open_steps: tuple[PlanStep, ...] = ()
    steps_dropped: int = 0
    failures: tuple[Failure, ...] = ()
    running: tuple[tuple[str, Run], ...] = ()


def read_work(entries: Iterable[Entry], earlier: Work) -> Work:
    """Entries that `earlier` has seen may come again: replaying them leads to the same end."""
    reader = _Reader(earlier)
    calls: dict[str, Entry] = {}
    for entry in entries:
        if entry.kind == "call":
            calls[entry.call_id] = entry
        elif entry.kind == "result" and (call := calls.pop(entry.call_id, None)):
            reader.read(tools.read_call(call), entry.text)
    return reader.work()


class _Reader:
    def __init__(self, earlier: Work) -> None:
        self.earlier = earlier
        self.files = {file.path: file for file in earlier.files}
        self.plan: Plan | None = None
        self.failures = list(earlier.failures)
        self.running = dict(earlier.running)
        self.cells: dict[str, tuple[Script, list[str]]] = {}

    def work(self) -> Work:
        steps, steps_dropped = self.earlier.open_steps, self.earlier.steps_dropped
        if self.plan is not None:
            kept = self.plan.open_steps[:MAX_STEPS]
            steps = tuple(PlanStep(quote(step.text, STEP_LENGTH), step.started) for step in kept)
            steps_dropped = len(self.plan.open_steps) - len(kept)
        running = [
            (name, Run(quote(run.command, COMMAND_LENGTH), quote(run.folder, PATH_LENGTH)))
            for name, run in list(self.running.items())[-MAX_RUNNING:]
        ]
        return Work(
            files=tuple(self.files.values())[-MAX_FILES:],
            # A file that was dropped may come again in the replay, so this is a lower bound.
            files_dropped=max(self.earlier.files_dropped, len(self.files) - MAX_FILES),
            open_steps=steps,
            steps_dropped=steps_dropped,
            failures=tuple(self.failures),
            running=tuple(running),
        )

    def read(self, action: tools.Action | None, result: str) -> None:
        match action:
            case Run() | Poll() if not _NOT_RUN.match(result):
                self.settle(action, tools.read_outcome(result))
            case Patch() if tools.patch_succeeded(result):
                self.apply(action)
            case Plan() if tools.plan_accepted(result):
                self.apply(action)
            case Script():
                self.read_script(action, [], result)
            case Wait(cell) if cell in self.cells:
                self.read_script(*self.cells.pop(cell), result)
            case Wait(cell) if run := self.running.get(f"cell {cell}"):
                del self.running[f"cell {cell}"]
                self.read_script(Script([run], prints_exit_codes=False), [], result)

    def read_script(self, script: Script, chunks: list[str], result: str) -> None:
        state = _SCRIPT_STATE.match(result)
        is_first = not chunks
        chunks.append(result.partition("\nOutput:")[2].lstrip("\n"))
        commands = [] if state and state[2] and not is_first else _commands(script)
        if state and state[2]:
            self.cells[state[2]] = script, chunks
            if is_first:
                # It may never be waited for, but it has got past whatever precedes a command.
                leading = script.actions.index(commands[0]) if commands else 0
                self.apply_edits(script.actions[:leading], chunks[0], threw=False)
            if len(commands) == 1 and isinstance(commands[0], Run):
                self.running[f"cell {state[2]}"] = commands[0]
            return
        printed = "\n".join(chunks)
        threw = not state or state[1] == "failed"
        self.apply_edits(script.actions, printed, threw)
        outcomes = tools.read_printed_outcomes(printed, script)
        if len(commands) == 1:
            outcomes = outcomes[-1:] or ([] if threw else [Outcome(printed)])
        elif not outcomes and not threw:
            self.settle_together(commands, printed)
        if len(outcomes) == len(commands) or threw:
            for command, outcome in zip(commands, outcomes, strict=False):
                self.settle(command, outcome)

    def apply_edits(self, actions: Iterable[tools.Action], printed: str, threw: bool) -> None:
        """A patch that is refused throws. One that succeeds returns `{}`, naming no file."""
        edits = [action for action in actions if isinstance(action, Patch | Plan)]
        if not edits:
            return
        refusals = "\n".join(_REFUSED_PATCH.findall(printed))[:4000]
        refused = [
            isinstance(edit, Patch) and any(file.path in refusals for file in edit.files)
            for edit in edits
        ]
        if any(refused):
            edits = edits[: refused.index(True)] if threw else edits
        elif threw or refusals:
            edits = edits[: printed.splitlines().count("{}")]
        for edit, is_refused in zip(edits, refused, strict=False):
            if not is_refused:
                self.apply(edit)

    def apply(self, edit: Patch | Plan) -> None:
        if isinstance(edit, Plan):
            self.plan = edit
            return
        for file in edit.files:
            path = quote(file.path, PATH_LENGTH)
            self.files.pop(path, None)
            self.files[path] = File(path, file.deleted)

    def settle_together(self, commands: list[Run | Poll], printed: str) -> None:
        """Several commands share one output: a failure counts if only one can be its source."""
        runs = [command for command in commands if isinstance(command, Run)]
        active = [r for r in runs if not all(s.is_lookup for s in shell.read_steps(r.command))]
        if len(active) == 1:
            self.settle(active[0], Outcome(printed))

    def settle(self, action: Run | Poll, outcome: Outcome) -> None:
        if isinstance(action, Run):
            run = action
        elif action.session not in self.running:
            return
        elif outcome.session and not action.interrupts:
            return
        else:
            run = self.running.pop(action.session)
            if action.interrupts:
                return
        if outcome.session:
            self.running[outcome.session[:40]] = run
        elif steps := shell.read_steps(run.command, run.folder):
            self.judge(run, steps, outcome)

    def judge(self, run: Run, steps: list[shell.Step], outcome: Outcome) -> None:
        code, output = outcome.exit_code, outcome.output
        if code is not None:
            steps = [step for step in steps if step.decisive]
        if code is None and not shell.reads_as_failure(steps, output):
            # With no exit code, a command has passed if its complaint is gone.
            self.failures = [
                failure
                for failure in self.failures
                if not _covers(steps, failure) or failure.error.rstrip("…") in output
            ]
        elif code == 0 or (code and shell.found_nothing(steps, code, output)):
            self.failures = [failure for failure in self.failures if not _covers(steps, failure)]
        else:
            step = next((step for step in reversed(steps) if not step.is_lookup), steps[-1])
            failure = Failure(
                command=quote(run.command, COMMAND_LENGTH),
                folder=quote(run.folder, PATH_LENGTH),
                exit_code=code,
                error=quote(shell.error_line(quote(output, len(output))), ERROR_LENGTH),
                step=quote(step.text, COMMAND_LENGTH),
                step_folder=quote(step.folder, PATH_LENGTH),
                settings=quote("\n".join(sorted(step.settings)), COMMAND_LENGTH),
                is_lookup=step.is_lookup,
            )
            others = [other for other in self.failures if not _covers([step], other)]
            self.failures = [*others, failure][-MAX_FAILURES:]


def _commands(script: Script) -> list[Run | Poll]:
    return [action for action in script.actions if isinstance(action, Run | Poll)]


def _covers(steps: list[shell.Step], failure: Failure) -> bool:
    """Whether one of the steps is the failed one again, perhaps with more settings."""
    for step in steps:
        if step.text[:1] != failure.step[:1] or quote(step.text, COMMAND_LENGTH) != failure.step:
            continue
        folder = quote(step.folder, PATH_LENGTH)
        settings = quote("\n".join(sorted(step.settings)), COMMAND_LENGTH)
        if (not folder or failure.step_folder in ("", folder)) and set(
            failure.settings.splitlines()
        ) <= set(settings.splitlines()):
            return True
    return False
