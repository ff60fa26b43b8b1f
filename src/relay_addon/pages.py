"""A handoff as a page for a person to read. Only headings start at the margin."""

import textwrap
from collections.abc import Iterator, Mapping
from datetime import datetime
from xml.etree import ElementTree

from relay_addon.escapes import inert, one_line
from relay_addon.handoff.policy import tally
from relay_addon.handoff.records import Delivery, Handoff
from relay_addon.handoff.summary import Summary

# mitmweb would break a longer line in the middle of a word.
_WIDTH = 76
_FOR_THE_MODEL = ("transfer_reason", "messages_processed", "note")


def delivery_page(title: str, session_id: str, delivery: Delivery, old: str, new: str) -> str:
    facts = {
        "Session": session_id,
        "From": old or "an account that the relay has not seen",
        "To": new,
        "Why": delivery.reason,
        "Removed": tally(delivery.removed) if delivery.removed else "nothing",
    }
    sections = {
        element.tag.replace("_", " ").capitalize(): "\n".join(_lines(element))
        for element in ElementTree.fromstring(delivery.block)
        if element.tag not in _FOR_THE_MODEL
    }
    return _page(title, facts, sections)


def pending_page(session_id: str, handoff: Handoff, old: str) -> str:
    facts = {
        "Session": session_id,
        "From": old,
        "Written": f"{_clock(handoff.generated_at)} by {handoff.model}",
        "Expires": _clock(handoff.expires_at),
        "Ledger": "added at the switch, from the history as it is then",
    }
    return _page("HANDOFF PREPARED FOR A SWITCH", facts, summary_sections(handoff.summary))


def summary_sections(summary: Summary) -> dict[str, str]:
    return {
        "Session summary": summary.summary,
        "Task progress": summary.task_progress,
        "Key decisions": "\n".join(f"- {decision}" for decision in summary.key_decisions),
        "Active context": ", ".join(summary.active_entities),
    }


def _lines(section: ElementTree.Element) -> Iterator[str]:
    if text := (section.text or "").strip("\n"):
        yield text
    for child in section:
        text = (child.text or "").replace("\n", "\n  ")
        if child.tag == "command":
            yield f"$ {text}\nexit code: {child.get('exit_code')}"
        elif section.tag == "failing_command":
            yield f"{child.tag.replace('_', ' ')}: {text}"
        else:
            yield f"- {text}"


def _page(title: str, facts: Mapping[str, str], sections: Mapping[str, str]) -> str:
    lines = [title]
    lines += [_fill(one_line(text), f"{name + ':':<9}", 9) for name, text in facts.items()]
    for heading, text in sections.items():
        if text:
            lines += ["", heading, *(_fill(line, "  ", 4) for line in inert(text).split("\n"))]
    return "\n".join(lines)


def _fill(text: str, start: str, indent: int) -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=start,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}"
