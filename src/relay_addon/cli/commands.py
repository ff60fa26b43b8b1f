"""The commands and their flags. Imports are lazy, so that each loads only what it needs."""

import sys
from pathlib import Path

import click

from relay_addon.cli import completion
lazy from relay_addon.cli import erasure, exports
lazy from relay_addon.cli.accounts import add_account, remove_account, show_accounts
lazy from relay_addon.cli.doctor import examine
lazy from relay_addon.cli.execution import execute
lazy from relay_addon.cli.handoffs import show_handoffs
lazy from relay_addon.cli.launch import run_relay
lazy from relay_addon.cli.status import show_status
lazy from relay_addon.preview import preview as block_of

_combo = click.option(
    "--combo",
    metavar="NAME",
    shell_complete=completion.combos,
    help="Route through this combo of mitm.conf.",
)
_json = click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
_session = click.argument(
    "prefix", metavar="[ID]", required=False, shell_complete=completion.sessions
)


@click.group(
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Completion in bash (or zsh, fish):\n\n\b\n"
    'eval "$(_CONTEXT_RELAY_COMPLETE=bash_source context-relay)"',
)
@click.version_option(package_name="context-relay", message="%(prog)s %(version)s")
def context_relay() -> None:
    """Hand a Codex session from one of your accounts to another.

    Start with: context-relay exec -- codex
    """


@context_relay.command(context_settings={"ignore_unknown_options": True, "help_option_names": []})
@click.option("--web", is_flag=True, help="Run mitmweb instead of mitmdump.")
@click.help_option(help="Show this message and exit; -h lists mitmproxy's flags.")
@click.argument("flags", metavar="[MITMPROXY'S FLAGS]", nargs=-1, type=click.UNPROCESSED)
def run(web: bool, flags: tuple[str, ...]) -> None:
    """Run the relay in this terminal.

    An HTTPS_PROXY that is already set becomes its upstream proxy.
    """
    run_relay(flags, web)


@context_relay.command()
@_combo
@click.option("--all-clients", is_flag=True, help="Add NODE_EXTRA_CA_CERTS and SSL_CERT_FILE.")
@click.option("--unset", is_flag=True, help="Print the lines that undo it.")
@click.option(
    "--shell",
    type=click.Choice(["bash", "zsh", "fish"]),
    help="Whose syntax --unset uses. By default the calling shell's.",
)
def env(combo: str | None, all_clients: bool, unset: bool, shell: str | None) -> None:
    """Print the variables that send a shell through the relay.

    Use as: eval "$(context-relay env)"
    """
    if unset:
        exports.show_unsets(shell)
    else:
        exports.show_exports(combo, all_clients)


@context_relay.command("exec", context_settings={"allow_interspersed_args": False})
@_combo
@click.argument("command", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def exec_(combo: str | None, command: tuple[str, ...]) -> None:
    """Run a command through the relay, starting one if needed."""
    if not command:
        raise click.UsageError("Name a command, as in: context-relay exec -- codex")
    sys.exit(execute(command, combo))


@context_relay.command()
@_json
def status(as_json: bool) -> None:
    """Show each account's quota, and the latest sessions."""
    show_status(as_json)


@context_relay.command()
@_session
@_json
def handoffs(prefix: str | None, as_json: bool) -> None:
    """List the latest handoffs, or read one session's.

    ID is a session's id, or its start.
    """
    show_handoffs(prefix, as_json)


@context_relay.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
def preview(file: Path) -> None:
    """Print the ledger-only block for a file.

    FILE is a Codex rollout (.jsonl) or a request body (.json).
    """
    # Bytes, so that it is the block exactly, whatever the locale. It holds no control character.
    click.echo(block_of(file).encode())


@context_relay.group()
def accounts() -> None:
    """Enrol your own accounts for combos."""


@accounts.command()
@click.argument("name")
@click.option(
    "--codex-home",
    metavar="DIR",
    type=click.Path(path_type=Path, file_okay=False),
    help="A Codex home that is signed in. It is referenced, not copied.",
)
@click.option("--api-key-stdin", is_flag=True, help="Read an API key from standard input.")
@click.option("--model", metavar="M", help="With a key: the model to ask for.")
def add(name: str, codex_home: Path | None, api_key_stdin: bool, model: str | None) -> None:
    """Enrol a login or an API key.

    With neither flag, runs `codex login` in a new home.
    """
    if codex_home and api_key_stdin:
        raise click.UsageError("Give --codex-home or --api-key-stdin, not both")
    if model and not api_key_stdin:
        raise click.UsageError("--model goes with --api-key-stdin")
    add_account(name, codex_home, api_key_stdin, model or "")


@accounts.command("list")
def list_() -> None:
    """List the enrolled accounts."""
    show_accounts()


@accounts.command()
@click.argument("name", shell_complete=completion.accounts)
def remove(name: str) -> None:
    """Remove an enrolled account."""
    remove_account(name)


@context_relay.command()
@_session
@click.option("--all", "everything", is_flag=True, help="Erase all sessions and quota readings.")
def forget(prefix: str | None, everything: bool) -> None:
    """Erase a session from the store's files.

    ID is a session's id, or its start. On a terminal, asks first.
    """
    if everything and prefix is None:
        erasure.forget_all()
    elif prefix and not everything:
        erasure.forget_session(prefix)
    else:
        raise click.UsageError("Give either a session's id or --all")


@context_relay.command()
def doctor() -> None:
    """Check the set-up, and say how to mend it."""
    sys.exit(0 if examine() else 1)
