"""Follows a transcript's tool calls to what they left behind: files, open steps and failures."""

import re
from collections.abc import Iterable

import msgspec

from relay_addon.handoff import shell, tools
from relay_addon.handoff.masking import mask_private_keys, quote
from relay_addon.handoff.tools import File, Outcome, Patch, Plan, PlanStep, Poll, Run, Script, Wait
from relay_addon.handoff.transcript import Entry, plain

MAX_FILES = 300
MAX_STEPS = 50
MAX_FAILURES = 8
MAX_CHECKS = 12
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
_STOPPED = "User aborted the command\n</shell_metadata>"


class Check(msgspec.Struct, frozen=True):
    """A step of a command, by what makes it the same step when it is run again."""

    text: str
    folder: str = ""
    settings: tuple[str, ...] = ()

    def repeats(self, failed: Check) -> bool:
        """More settings may be the cure, such as a cache folder; fewer may skip the test."""
        same_folder = not self.folder or failed.folder in ("", self.folder)
        return self.text == failed.text and same_folder and {*failed.settings} <= {*self.settings}


class Failure(msgspec.Struct, frozen=True):
    command: str
    folder: str = ""
    exit_code: int | None = None
    """None if the model was shown only output, and that reads as a failure."""
    error: str = ""
    checks: tuple[Check, ...] = ()
    """The steps that may have failed and have not passed since."""
    is_lookup: bool = False
    similar_pass: str = ""
    """A later step that passed and may have settled this, which is for the model to judge."""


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
            case Run() | Poll() if not (_NOT_RUN.match(result) or result.endswith(_STOPPED)):
                self.settle(action, tools.read_outcome(result))
            case Patch() if tools.patch_succeeded(result):
                self.apply(action)
            case Plan() if tools.plan_accepted(result):
                self.apply(action)
            case Script():
                self.read_script(action, [], result)
            case Wait(cell) if cell in self.cells:
                self.running.pop(f"cell {cell}", None)
                self.read_script(*self.cells.pop(cell), result)
            case Wait(cell) if run := self.running.pop(f"cell {cell}", None):
                self.read_script(Script([run], [run], prints_exit_codes=False), [], result)

    def read_script(self, script: Script, chunks: list[str], result: str) -> None:
        state = _SCRIPT_STATE.match(result)
        chunks.append(result.partition("\nOutput:")[2].lstrip("\n"))
        commands = script.commands
        if state and state[2]:
            self.cells[state[2]] = script, chunks
            if len(chunks) == 1:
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
        returned = printed.splitlines().count("{}")
        if any(refused) and not threw:
            edits = [edit for edit, no in zip(edits, refused, strict=True) if not no]
        elif threw or refusals:
            edits = edits[: max(returned, refused.index(True) if any(refused) else 0)]
        for edit in edits:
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
            if outcome.session:
                self.running[outcome.session[:40]] = action
            else:
                self.judge(action, outcome)
        elif action.interrupts:
            self.running.pop(action.session, None)
        elif not outcome.session and (run := self.running.pop(action.session, None)):
            self.judge(run, outcome)

    def judge(self, run: Run, outcome: Outcome) -> None:
        code = outcome.exit_code
        if code == 0 and not self.failures:
            return
        steps = shell.read_steps(run.command, run.folder)
        steps = [step for step in steps if step.decisive or code is None]
        output = shell.without_colour(outcome.output)
        if not steps:
            return
        if code is None and not shell.reads_as_failure(steps, output):
            self.passed(steps, output)
        elif code == 0 or (code and shell.found_nothing(steps, code, output)):
            self.passed(steps, "")
        else:
            self.failed(run, steps, code, output)

    def passed(self, steps: list[shell.Step], unjudged_output: str) -> None:
        """With no exit code, a command has passed only if its complaint is gone."""
        checks = _checks(steps) if self.failures else ()
        failures = (
            failure
            if failure.error and failure.error.rstrip("…") in unjudged_output
            else _after_pass(failure, checks)
            for failure in self.failures
        )
        self.failures = [failure for failure in failures if failure.checks]

    def failed(self, run: Run, steps: list[shell.Step], code: int | None, output: str) -> None:
        active = [step for step in steps if not step.is_lookup]
        failure = Failure(
            command=quote(run.command, COMMAND_LENGTH),
            folder=quote(run.folder, PATH_LENGTH),
            exit_code=code,
            error=quote(shell.error_line(mask_private_keys(plain(output))), ERROR_LENGTH),
            checks=_checks(active or steps[-1:]),
            is_lookup=not active,
        )
        key = failure.command, failure.folder
        failures = [other for other in self.failures if (other.command, other.folder) != key]
        # Each kind has its own limit, or mistyped look-ups would push out a failing test.
        alike = [other for other in failures if other.is_lookup == failure.is_lookup]
        if len(alike) >= MAX_FAILURES:
            failures.remove(alike[0])
        self.failures = [*failures, failure]


def _checks(steps: list[shell.Step]) -> tuple[Check, ...]:
    # The steps that do something come last, so that the limit spares them.
    steps = sorted(steps, key=lambda step: not step.is_lookup)[-MAX_CHECKS:]
    return tuple(
        Check(
            quote(step.text, COMMAND_LENGTH),
            quote(step.folder, PATH_LENGTH),
            tuple(quote(setting, ERROR_LENGTH) for setting in sorted(step.settings)[:MAX_CHECKS]),
        )
        for step in steps
    )


def _after_pass(failure: Failure, passed: tuple[Check, ...]) -> Failure:
    left = tuple(old for old in failure.checks if not any(new.repeats(old) for new in passed))
    # The last step is what a command is run for; those before it tend to prepare for it.
    later = () if failure.is_lookup else reversed(passed)
    similar = (new.text for new in later if shell.is_wider(new.text, failure.checks[-1].text))
    similar_pass = next(similar, failure.similar_pass)
    return msgspec.structs.replace(failure, checks=left, similar_pass=similar_pass)
