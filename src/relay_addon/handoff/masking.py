"""Hides token-shaped strings in text that is about to be stored or quoted.

Every pattern starts at a literal or at the edge of a run, and its repeats are possessive or
bounded, so that time is linear in any text.
"""

import re

from relay_addon.handoff.transcript import plain

MASK = "[masked]"

# An escaped line break, as in JSON or a script, also ends the word before a token.
_EDGE = r"(?:(?<![A-Za-z0-9_-])|(?<=\\[nrt])|(?<=%3[Dd])|(?<=%20))"
_TOKEN = re.compile(
    _EDGE
    + r"""(?:
      eyJ[\w-]{8,}+(?:\.[\w-]++){0,4}+
    | sk-(?:proj|ant|svcacct|admin|or|live|test)-[\w-]{8,}+
    | sk-(?=[\w-]{0,80}?[A-Za-z0-9]{16})[\w-]++
    | [sr]k_(?:live|test)_\w{10,}+
    | (?:gh[pousr]|github_pat)_\w{20,}+
    | (?:npm|hf|gsk|whsec|dop_v1|shpat|lin_api)_[A-Za-z0-9]{28,}+
    | rt_[A-Za-z0-9]{20}[\w.-]*+
    | (?:glpat-|pypi-Ag|xai-(?=[A-Za-z0-9]{20})|GOCSPX-|AIza|ya29\.|gAAAAA)[\w-]{18,}+={0,2}
    | (?:xox[a-z]|xapp)-[\w-]{10,}+
    | SG\.[\w-]{16,64}+\.[\w-]{16,}+
    | (?:AKIA|ASIA)[A-Z0-9]{16}\b
    )""",
    re.ASCII | re.VERBOSE,
)
# A key with no closing line was cut short, and is hidden as far as its base64 goes.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}+-----"
    r"(?:(?:[^-]|-(?!----))*+-----END [A-Z0-9 ]{0,50}+-----|(?:[\s\\]*+[A-Za-z0-9+/=]{16,}+)*+)"
)
_URL_SECRET = re.compile(
    r"(://[^\s:/@]*+:)[^\s/'\"]+(?=@)|(hooks\.slack\.com/services/)[A-Za-z0-9/]{20,}+"
)
_SCHEME = re.compile(
    r"((?:Bearer|Authorization\\?[\"']?: ?\\?[\"']?(?:Basic|Token))[ \t]++)([\w.~+/-]{8,}+=*+)",
    re.ASCII | re.IGNORECASE,
)
_ASSIGNMENT = re.compile(
    r"""(?P<name>secret|token|passw(?:or)?d|passphrase|credentials?|[_-](?:pass|pwd|key)|\bkey|
                 (?:api|access|secret|private|account)key)
        (?P<sign>\\?["']?[ \t]{0,4}+(?::=|[:=])[ \t]{0,4}+(?P<quote>\\?["'])?)
        (?P<value>[^\s"'`\\,;&<>(){}\[\]]++)(?P<call>[(\[])?""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_FLAG = re.compile(r"(--(?:password|token|api-key|secret|client-secret) ['\"]?)([^\s'\"]{8,}+)")
_AWS_SECRET = re.compile(r"(?=.*\d)[A-Za-z0-9/+]{40}")
_WORDS = re.compile(r"[A-Za-z_./-]++\d{0,3}+[.:!?]?")


def mask(text: str) -> str:
    """Replaces each secret with `[masked]`. Call it before clipping, or half a token survives."""
    text = _TOKEN.sub(MASK, mask_private_keys(text))
    text = _URL_SECRET.sub(lambda found: (found[1] or found[2]) + MASK, text)
    text = _SCHEME.sub(_hide_argument, text)
    text = _FLAG.sub(_hide_argument, text)
    return _ASSIGNMENT.sub(_hide_value, text)


def mask_private_keys(text: str) -> str:
    """The one secret that spans lines. After this, a single line can be picked and masked."""
    return _PRIVATE_KEY.sub(MASK, text)


def quote(text: str, limit: int) -> str:
    """Text as it may be stored: no secret, no image, and at most `limit` characters of it."""
    return clip(mask(plain(text)), limit)


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"


def _hide_argument(found: re.Match[str]) -> str:
    value = found[2]
    is_prose = len(value) < 24 and _WORDS.fullmatch(value)
    return found[0] if is_prose or value.startswith(("$", "[")) else found[1] + MASK


def _hide_value(found: re.Match[str]) -> str:
    name, value = found["name"], found["value"]
    is_reference = value.startswith(("$", "/", "./", "../", "~", "=", ":"))
    if found["call"] or (is_reference and not _AWS_SECRET.fullmatch(value)):
        return found[0]
    is_variable = name.isupper() and found["sign"].startswith("=")
    is_password = "pass" in name.lower() and (found["quote"] or found["sign"] == "=")
    if name.lower() in ("key", "_key", "-key") and not is_variable:
        # sort_key, cache-key and the like are far more common than secrets of that name.
        secret = len(value) >= 16 and not _WORDS.fullmatch(value)
    elif is_password or (is_variable and not value.isdecimal()):
        secret = len(value) >= 6
    else:
        secret = len(value) >= 8 and not _WORDS.fullmatch(value)
    return name + found["sign"] + MASK if secret else found[0]
