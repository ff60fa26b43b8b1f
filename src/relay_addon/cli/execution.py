"""`exec`: one command through the relay, and what the user must know when it ends."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import click

from relay_addon.cli import codex
from relay_addon.cli.background import LOG, ensure_relay
from relay_addon.cli.child import run_child
from relay_addon.cli.screen import note
from relay_addon.cli.stored import open_store
from relay_addon.cli.variables import check_combo, client_variables
from relay_addon.cli.whereabouts import locate
from relay_addon.handoff.records import SessionState
from relay_addon.presence import Relay, Seat, exec_clients, live_relays
from relay_addon.routing.enrolment import enrolled
from relay_addon.settings import DEFAULT_COMBO

_MARK = "CONTEXT_RELAY_EXEC"
"""Inherited by whatever the command starts, which tells its background server from the user's."""


def execute(command: Sequence[str], combo: str | None) -> int:
    program = shutil.which(command[0])
    if program is None:
        exists = bool(os.path.dirname(command[0])) and os.path.exists(command[0])
        note(f"{command[0]}: {'not an executable file' if exists else 'command not found'}.")
        return 126 if exists else 127
    config, expected, _ = locate()
    check_combo(combo, expected)
    home, seat = config.home, Seat(config.home)
    try:
        relay = ensure_relay(config)
        variables = client_variables(home, relay, combo, all_clients=True, current=os.environ)
        plain = f"http://{relay.address}"
        without_secret = {
            name: plain
            for name, value in variables.items()
            if name.upper() == "HTTPS_PROXY" and value != plain and not codex.set_by_user(name)
        }
        if codex.codex_position(command) is None:
            _warn_of_server(command[0])
        elif fault := next(codex.overrides(relay, combo), None):
            raise click.ClickException(f"{fault} {codex.MEND_OVERRIDE}")
        started = time.time()
        status = run_child(
            [program, *codex.adapted(command, without_secret)[1:]],
            {**os.environ, **variables, _MARK: str(home)},
        )
        if relay not in live_relays(home):
            see = f" Its log is {home / LOG}." if relay.for_exec else ""
            note(f"The relay stopped before the command did.{see}")
    finally:
        seat.leave()
    if not exec_clients(home):
        codex.stop(s for s in codex.background_servers() if s.environment.get(_MARK) == str(home))
    try:
        _report(home, relay, command, combo or DEFAULT_COMBO, started)
    except (click.ClickException, ValueError) as error:
        note(str(error))  # The status is the command's, whatever happens here.
    return status


def _resume_words(command: Sequence[str], combo: str) -> list[str]:
    """With both programs named as the user did, since neither need be on PATH."""
    program = "context-relay" if shutil.which("context-relay") else sys.argv[0]
    chosen = [] if combo == DEFAULT_COMBO else ["--combo", combo]
    position = codex.codex_position(command)
    launcher = ["codex"] if position is None else command[: position + 1]
    return [program, "exec", *chosen, "--", *launcher, "--no-daemon", "resume"]


def _notices(
    session_id: str, state: SessionState, resume: list[str], since: float, keys: Collection[str]
) -> Iterator[str]:
    """`keys` are the account ids of the enrolled API keys."""
    if state.billed_at >= since or (state.billed_at and state.account in keys):
        yield f"Session {session_id} moved to an API key, which is billed per token."
    if state.refused_at >= since:
        then = f"run: {shlex.join([*resume, state.resume_id])}" if state.resume_id else "go on."
        yield (
            f"Session {state.resume_id or session_id} hit its account's usage limit. "
            f"Sign in with another account, then {then}"
        )


def _report(home: Path, relay: Relay, command: Sequence[str], combo: str, since: float) -> None:
    resume = _resume_words(command, combo)
    keys = {account.account_id for account in enrolled(home) if account.api_key}
    lines: list[str] = []
    with open_store(relay.db) as store:
        if store is None:
            return
        for key, *_ in reversed(store.sessions(since=since)):
            if key.combo_name == combo and (state := store.load(key, since)[0]):
                lines += _notices(key.session_id, state, resume, since, keys)
    for line in dict.fromkeys(lines):
        note(line)


def _warn_of_server(program: str) -> None:
    if any(not server.is_updater for server in codex.background_servers()):
        note(
            f"Codex's background server is running. If {program} starts Codex, "
            "it must say --no-daemon, or Codex may bypass the relay."
        )
