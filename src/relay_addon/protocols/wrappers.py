"""Tells what a user typed from what Codex, opencode and editors add in the user's name."""

import re

OPENCODE_TRANSCRIPT = "Here is the conversation so far:\n\n<conversation>"
"""How opencode's compaction request begins: it holds the whole history as one text."""

_TAGS = (
    "agent_message_board_notification|codex_internal_context|command_sessions|context_handoff|"
    "current_time_reminder|environment_context|external_[a-z_]{1,40}|goal_context|hook_prompt|"
    "ide_opened_file|ide_selection|image_resize_notice|in-app-browser-context|recommended_plugins|"
    "skill|startup_context|subagent_notification|system-reminder|turn_aborted|user_action|"
    "user_instructions|user_shell_command|user_verification_notice"
)
_OPENING = re.compile(
    rf"\s*+(?:<({_TAGS})(?: [^<>]*+)?>|# AGENTS\.md instructions[^\n]*+\s*+<(INSTRUCTIONS)>)"
)
_NOTICES = (
    "# AGENTS.md instructions for ",
    "You are performing a CONTEXT CHECKPOINT COMPACTION",
    "Warning: apply_patch was requested via ",
    "Warning: The maximum number of unified exec processes",
    "Warning: Your account was flagged for potentially high-risk",
    "Called the Read tool with the following input:",
    "Read tool failed to read ",
    "The following tool was executed by the user",
    "Continue if you have next steps, or stop and ask for clarification",
    "Attached image(s) from tool result:",
    "Attached media from tool result:",
    OPENCODE_TRANSCRIPT,
)
_EDITOR_HEADING = re.compile(r"^## My request(?: for Codex)?:", re.MULTILINE)


def split_wrappers(text: str) -> tuple[str, str]:
    """Splits a part of unknown origin into what the client added and what the user typed."""
    text, end = text.rstrip(), 0
    while opening := _OPENING.match(text, end):
        closing = f"</{opening[1] or opening[2]}>"
        if text.endswith(closing):
            return text, ""
        if (found := text.find(closing, opening.end())) < 0:
            break
        end = found + len(closing)
    if text[end:].lstrip().startswith(_NOTICES):
        return text, ""
    added, typed = split_editor_context(text[end:])
    return text[:end] + added, typed


def split_editor_context(text: str) -> tuple[str, str]:
    """Editors put open tabs and selections in the user's own text, above a fixed heading."""
    if not text.lstrip().startswith(("#", "<")):
        return "", text
    end = max((heading.end() for heading in _EDITOR_HEADING.finditer(text)), default=0)
    # With nothing below the heading, the comments or files above it are the request.
    return (text[:end], text[end:]) if text[end:].strip() else ("", text)
