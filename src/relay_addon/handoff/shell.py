"""What a shell command's exit code and output say about the steps that it is made of."""

import re
from typing import NamedTuple

MAX_FOLDER = 1000

_TOKEN = re.compile(
    r"""(?P<heredoc>(?<!<)<<-?[ ]?['"\\]?(?P<tag>[A-Za-z_]\w*+)['"]?)
      | '[^']*+'? | "(?:[^"\\]++|\\.)*+"? | \\. | (?<!\S)\#[^\n]*+
      | 2>&1 | && | \|\| | [^\s'"\\;&|()<]++ | [^\S\n]++ | .""",
    re.VERBOSE | re.DOTALL,
)
_SETTING = re.compile(r"[A-Za-z_]\w*+=")
_PREFIXES = ("env", "time", "exec", "sudo", "do", "then", "else", "!", "{")
# Programs whose exit code 1 means "nothing found" or "they differ".
_SEARCH = re.compile(
    r"(?:xargs (?:-\S++ )*+)?(?:\S*/)?"
    r"(?:rg|[efz]?grep|ag|ack|git grep|findstr|Select-String|pgrep|pkill|lsof|which|command -v|"
    r"diff|cmp|git check-(?:ignore|ref-format)|git config --get\S*+|git merge-base --is-ancestor|"
    r"git diff (?:--cached )?--(?:quiet|exit-code|no-index))(?: |$)"
)
_LOOKUP = re.compile(
    r"(?:cat|sed|nl|head|tail|ls|find|fd|wc|pwd|cd|echo|printf|sleep|stat|tree|sort|awk|jq|ps|"
    r"true|set|export|for|done|fi|Get-Content|Get-ChildItem|"
    r"git (?:-C \S++ )?(?:status|diff|log|show|blame|branch|remote|describe|reflog|shortlog|"
    r"rev-parse|rev-list|symbolic-ref|merge-base|cat-file|ls-files|ls-tree|ls-remote)|"
    r"gh (?:api|\w++ (?:view|list|diff)))(?: |$)"
)
# How compilers, test runners and shells say that they failed.
_FAILURE = re.compile(
    r"""^[^\S\n]{0,8}+(?:\[[^\]\n]{1,40}+\][ ])?(?:
        (?:error|fatal)(?:\[\w++\])?:[ ] | (?:---[ ])?FAIL(?:ED)?\b | not[ ]ok[ ]\d | panic:[ ]
      | test[ ]result:[ ]FAILED | npm[ ](?:ERR!|error) | ELIFECYCLE | BUILD[ ]FAIL
      | Traceback[ ]\(most[ ]recent | make(?:\[\d++\])?:[ ]\*\*\* | (?:\w{1,8}[ ])?ERROR[ ]
      | (?:=++[ ]|Tests:?[ ]++)?[1-9]\d*+[ ](?:failed|failing|fail)\b | Found[ ][1-9]\d*+[ ]error
      | \S{1,200}+[ ]error(?:[ ]TS\d++)?:[ ] | [A-Z]\w{0,40}Error:[ ]
      | shell[ ]tool[ ]terminated[ ]command[ ]after
      | [\w./-]{1,40}+:.{0,200}?(?:command[ ]not[ ]found|No[ ]such[ ]file[ ]or[ ]directory)
    )""",
    re.MULTILINE | re.VERBOSE,
)
_WHOLE_SUITE = re.compile(
    r"(.*\b(?:test|pytest|jest|vitest(?: run)?))(?: (?:\./\.\.\.|-[qvx]++))*+"
)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*+[A-Za-z]")
_COMPLAINT = re.compile(r"error|fail|fatal|denied|not permitted|cannot|not found", re.IGNORECASE)


class Step(NamedTuple):
    """One pipeline of a command."""

    text: str
    settings: frozenset[str]
    """The `NAME=value` words before it."""
    last_program: str
    """The end of the pipeline, which gives it its exit code."""
    folder: str
    decisive: bool
    """Whether the command fails when this step does: not so before a `;` or `||`."""

    @property
    def is_search(self) -> bool:
        return bool(_SEARCH.match(self.last_program))

    @property
    def is_lookup(self) -> bool:
        """Whether it only shows things, so that its output may quote anybody's errors."""
        return bool(_LOOKUP.match(self.text) or _SEARCH.match(self.text))


def read_steps(command: str, folder: str = "") -> list[Step]:
    steps: list[Step] = []
    chain_start, last_chain, strict = 0, 0, False
    for words, separator in _pipelines(command):
        start = 0
        while start < len(words) - 1 and (
            words[start] in _PREFIXES or _SETTING.match(words[start])
        ):
            start += 1
        settings = frozenset(word for word in words[:start] if word not in _PREFIXES)
        words = words[start:]
        pipe = max((n + 1 for n, word in enumerate(words) if word == "|"), default=0)
        if words[0] == "cd" and len(words) == 2:
            folder = join_path(folder, words[1].strip("'\""))[-MAX_FOLDER:]
        text = " ".join(words)
        strict = strict or text.startswith("set -e")
        steps.append(Step(text, settings, " ".join(words[pipe:]), folder, False))
        last_chain = chain_start
        if separator != "&&" and not strict:
            chain_start = len(steps)
    return [step._replace(decisive=n >= last_chain) for n, step in enumerate(steps)]


def _pipelines(command: str) -> list[tuple[list[str], str]]:
    pipelines: list[tuple[list[str], str]] = []
    words: list[str] = []
    word: list[str] = []
    tag, depth, position = "", 0, 0
    command += "\n"
    while found := _TOKEN.match(command, position):
        token, position = found[0], found.end()
        tag = found["tag"] or tag
        depth = max(0, depth + (token == "(") - (token == ")"))
        if token == "\n" and tag:
            end = command.find(f"\n{tag}\n", position - 1)
            end = len(command) if end < 0 else end + len(tag) + 2
            word.append(command[position - 1 : end])
            tag, position = "", end
        is_separator = not depth and token in ("&&", "||", ";", "\n")
        is_pipe = not depth and token == "|"
        if is_separator or is_pipe or token.isspace() or token in ("\\\n", "2>&1"):
            words += filter(None, ("".join(word), "|" * is_pipe))
            word = []
        elif not token.startswith("#"):
            word.append(token)
        if is_separator and words and words[-1] != "|":
            pipelines.append((words, token))
            words = []
    words += filter(None, ["".join(word)])
    return [*pipelines, (words, "")] if words else pipelines


def join_path(folder: str, path: str) -> str:
    is_absolute = path.startswith(("/", "~", "\\", "$")) or path[1:2] == ":"
    return path if is_absolute or not folder else f"{folder.rstrip('/')}/{path}"


def is_wider(step: str, other: str) -> bool:
    """Whether a step seems to include another: the whole test suite, or the same with more."""
    suite = _WHOLE_SUITE.fullmatch(step) if step[:1] == other[:1] else None
    if suite and f"{other} ".startswith(f"{suite[1]} "):
        return True
    words, others = set(step.split()), set(other.split())
    names_files = any("/" in word for word in others)
    return others <= words and (words == others or names_files)


def without_colour(output: str) -> str:
    return _COLOUR.sub("", output)


def found_nothing(steps: list[Step], exit_code: int, output: str) -> bool:
    """Whether a non-zero exit code is only a search's way to say that nothing matched."""
    decisive = [step for step in steps if step.decisive]
    if exit_code not in (1, 123) or not any(step.is_search for step in decisive):
        return False
    others = [step for step in decisive if not step.is_search]
    if not others:
        return True
    if all(step.is_lookup for step in others):
        return not _FAILURE.search(output)
    return not _COMPLAINT.search(output) and decisive[-1].is_search


def reads_as_failure(steps: list[Step], output: str) -> bool:
    """For a command whose exit code the model was not shown."""
    return not all(step.is_lookup for step in steps) and bool(_FAILURE.search(output))


def error_line(output: str) -> str:
    """The one line of a failed command's output that is most likely to give the cause."""
    found = _FAILURE.search(output) or _COMPLAINT.search(output)
    if not found or "Traceback" in found[0]:
        return output.rstrip().rpartition("\n")[2].strip()
    start = output.rfind("\n", 0, found.start()) + 1
    return output[start:].partition("\n")[0].strip()
