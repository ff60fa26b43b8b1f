"""Stored text, made so that nothing in it acts on the screen that shows it."""

import re

# Control characters, and those that reorder a line. Joiners stay: some scripts need them.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return inert(re.sub(r"[\t\n]+", " ", text))
