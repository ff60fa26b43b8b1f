"""What a model wrote about a session, read leniently and made safe to store."""

import json
import re
from itertools import islice

import msgspec

from relay_addon.handoff.masking import mask
from relay_addon.handoff.material import INSTRUCTIONS

MAX_SUMMARY = 2000
MAX_PROGRESS = 1200
MAX_DECISIONS = 8
MAX_ENTITIES = 10
MAX_ITEM = 240

_MAX_TOKENS = 20_000
_ECHO = 25
"""A shorter text may match the prompt by chance."""

# Some chat templates open the tag themselves, so that the answer only closes it.
_THOUGHTS = re.compile(r"\A\s*+<(think|thinking)>.*?(?:</\1>|\Z)|\A.*?\n</think>", re.DOTALL)
_OBJECT = re.compile(r"""\{(?=\s*+(?:["'/]|\w++\s*+:))""")
# Small models leave quotes unescaped, so a quote ends its string only where JSON could go on.
_TOKEN = re.compile(
    r"""(?P<bracket>[][{}])
      | (?P<quote>["'])
        (?P<text>(?:\\.|(?!(?P=quote)(?:
            [ \t\r]*+(?:[}\n]|\Z|\]\s*+(?:[]},"']|\w++\s*+:|\Z)|"\w++"\s*+:)
          | \s*+[,:]\s*+(?:[]["'{}/\d-]|\w++\s*+:|true|false|null|None|\Z)
        )).)*+)
        (?P<closed>(?P=quote))?(?P<colon>\s*+:)?
      | (?P<word>\w++)(?P<bare>\s*+:)?
      | //[^\n]*+""",
    re.DOTALL | re.VERBOSE,
)
_ESCAPES = re.compile(r"""(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])++|\\(')""")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_BULLET = re.compile(r"\A\s*+(?:[-*•]|\d++[.)])\s")
_PLACEHOLDER = re.compile(r"\W*+(?:(?:string|summary|none|null|n/a)\W*+)?", re.IGNORECASE)


class Summary(msgspec.Struct, frozen=True):
    """The model's half of a handoff."""

    summary: str
    task_progress: str = ""
    key_decisions: tuple[str, ...] = ()
    active_entities: tuple[str, ...] = ()


def parse_summary(answer: str, system: str = "") -> Summary | None:
    """The summary in a model's answer, masked and clamped; None if it holds no usable one.

    A small model may only copy out the `system` messages that it was shown, which is none.
    """
    for found in _objects(_THOUGHTS.sub("", answer)):
        fields = {re.sub(r"[\W_]", "", key.lower()): value for key, value in found.items()}
        summary = _text(fields.get("summary"), MAX_SUMMARY)
        if summary and not (len(summary) > _ECHO and summary[:100] in system):
            return Summary(
                summary,
                _text(fields.get("taskprogress"), MAX_PROGRESS),
                _items(fields.get("keydecisions"), MAX_DECISIONS),
                _items(fields.get("activeentities"), MAX_ENTITIES),
            )
    return None


def _objects(answer: str) -> list[dict[str, object]]:
    """Every object in `answer`, outer ones first, with only its strings, lists and objects.

    Commas are ignored and the end closes whatever is open. json-repair reads the same mistakes,
    but takes seconds on a few kilobytes of a model repeating itself.
    """
    objects: list[dict[str, object]] = []
    unclosed: list[dict[str, object] | list[object]] = []
    key, position = "", 0
    for _ in range(_MAX_TOKENS):
        if not unclosed and (start := _OBJECT.search(answer, position)):
            position = start.start()
        elif not unclosed:
            break
        if not (token := _TOKEN.search(answer, position)):
            break
        position = token.end()
        parent = unclosed[-1] if unclosed else None
        value: str | dict[str, object] | list[object]
        if token["colon"] or token["bare"]:
            key = token["word"] or _unescape(token["text"])
            continue
        if token["bracket"] in ("]", "}"):
            unclosed.pop()
            continue
        if token["bracket"] == "{":
            objects.append(value := {})
            unclosed.append(value)
        elif token["bracket"] == "[":
            unclosed.append(value := [])
        # Half a sentence still tells something; half a file name misleads.
        elif token["closed"] or (token["quote"] and isinstance(parent, dict)):
            value = _unescape(token["text"])
        else:
            continue
        if isinstance(parent, list):
            parent.append(value)
        elif parent is not None and key:
            parent.setdefault(key, value)
        key = ""
    return objects


def _unescape(text: str) -> str:
    return _ESCAPES.sub(lambda found: found[1] or json.loads(f'"{found[0]}"'), text)


def _text(value: object, limit: int) -> str:
    return _clamp("\n".join(_strings(value)), limit)


def _items(value: object, limit: int) -> tuple[str, ...]:
    # A private key spans lines, so it is masked before they are split.
    if isinstance(value, str):
        value = mask(value).splitlines()[:_MAX_TOKENS]
    items = (" ".join(_clamp(_BULLET.sub("", text), MAX_ITEM).split()) for text in _strings(value))
    return tuple(islice(dict.fromkeys(filter(None, items)), limit))


def _strings(value: object, depth: int = 3) -> list[str]:
    """The text in a value of any shape, one string for each of its members."""
    if isinstance(value, str):
        text = _UNPRINTABLE.sub("", value).strip()
        return [] if _is_template(text) else [text]
    if depth and isinstance(value, list):
        members = [("", member) for member in value]
    elif depth and isinstance(value, dict):
        members = [(f"{key}: ", member) for key, member in value.items()]
    else:
        return []
    texts = ((label, "; ".join(_strings(member, depth - 1))) for label, member in members)
    return [_UNPRINTABLE.sub("", label) + text for label, text in texts if text]


def _is_template(text: str) -> bool:
    is_echo = len(text) > _ECHO and text.strip("<>. ").lower() in INSTRUCTIONS.lower()
    return is_echo or _PLACEHOLDER.fullmatch(text) is not None


def _clamp(text: str, limit: int) -> str:
    return mask(text)[:limit].strip()
