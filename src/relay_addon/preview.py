"""The ledger-only block for a Codex rollout or a request body on disk."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from relay_addon.handoff.block import render_block
from relay_addon.handoff.ledger import Ledger, read_ledger
from relay_addon.handoff.transcript import Entry
from relay_addon.protocols.entries import read_entries

MAX_DOCUMENT = 128 * 1024 * 1024
"""Characters in a request body or in one line of a rollout. A rollout may be of any length."""

_REASON = "A preview: no account has changed."
_ROLLOUT_LINES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_NEITHER = "neither a Codex rollout nor a request body"


def preview(path: Path) -> str:
    """Raises ValueError, with the file's name and the cause, for a file that is neither."""
    damaged: list[int] = []
    try:
        with path.open("rb") as raw:
            encoding = json.detect_encoding(raw.peek(4)[:4])
            with io.TextIOWrapper(raw, encoding) as file:
                ledger = _read(file, damaged)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror or error}") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: not {error.encoding.upper()} text, so {_NEITHER}") from error
    except RecursionError as error:
        raise ValueError(f"{path}: its JSON is nested too deeply") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    skipped = f" Damaged lines skipped: {len(damaged)}, from line {damaged[0]}." if damaged else ""
    return render_block(_REASON + skipped, ledger)


def _read(file: io.TextIOBase, damaged: list[int]) -> Ledger:
    lines = _lines(file)
    number, first = next(lines, (0, ""))
    if not first:
        raise ValueError("the file is empty")
    if _starts_rollout(first):
        return _read_rollout(_records(chain([(number, first)], lines), damaged))
    text = "\n" * (number - 1) + first + file.read(MAX_DOCUMENT)
    if len(text) > MAX_DOCUMENT:
        raise ValueError("larger than 128 MB, the limit for a request body")
    try:
        body = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{_NEITHER}: its JSON is not valid ({error})") from error
    match body:
        case {"input": str(prompt)}:
            return read_ledger(read_entries([{"role": "user", "content": prompt}]))
        case {"input": list(items)} | {"messages": list(items)}:
            return read_ledger(read_entries(items))
    raise ValueError(f'{_NEITHER}: it is JSON, but has no list of "input" or "messages"')


def _lines(file: io.TextIOBase) -> Iterator[tuple[int, str]]:
    try:
        for number, line in enumerate(iter(lambda: file.readline(MAX_DOCUMENT + 1), ""), 1):
            if len(line) > MAX_DOCUMENT:
                raise ValueError(f"line {number} is larger than 128 MB, the limit for one line")
            if not line.isspace():
                yield number, line
    except UnicodeDecodeError as error:
        # Codex may be in the middle of writing a character.
        if error.reason not in ("unexpected end of data", "truncated data"):
            raise


def _starts_rollout(line: str) -> bool:
    try:
        record = json.loads(line)
    except json.JSONDecodeError:
        return False
    match record:
        case {"type": kind, "payload": _}:
            return kind in _ROLLOUT_LINES
        # The first rollouts had a bare header, and then bare items.
        case {"id": _, "timestamp": _}:
            return "input" not in record and "messages" not in record
    return False


def _records(lines: Iterable[tuple[int, str]], damaged: list[int]) -> Iterator[object]:
    """A crash may have cut any line short, and the last one may not be finished yet."""
    for number, line in lines:
        try:
            yield json.loads(line)
        except json.JSONDecodeError:
            if line.endswith("\n"):
                damaged.append(number)


def _read_rollout(records: Iterable[object]) -> Ledger:
    ledger = Ledger()
    history: list[Entry] = []
    for number, record in enumerate(records):
        match record:
            case {"type": "response_item", "payload": item}:
                history += read_entries([item])
            case {"type": "compacted", "payload": dict(payload)}:
                ledger = read_ledger(history, ledger)
                kept = payload.get("replacement_history")
                history = read_entries(kept if isinstance(kept, list) else [])
                history.append(Entry("compaction", call_id=str(number)))
            case dict() if "payload" not in record:
                history += read_entries([record])
    return read_ledger(history, ledger)
