"""The `context-relay` command."""

import io
import sys

import click

from relay_addon.cli.commands import context_relay
from relay_addon.cli.screen import note
lazy from relay_addon.handoff.masking import mask


def main() -> None:
    """Whatever goes wrong ends in one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        sys.exit(context_relay.main(prog_name="context-relay", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "context-relay"
        # click quotes a stray argument, which may be a key.
        told = mask(error.format_message())
        note(f"{told}{'' if told.endswith(('.', '?')) else '.'} See: {command} --help")
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)
    except (click.ClickException, ValueError, OSError) as error:
        note(str(error))
        sys.exit(1)
    except Exception as error:
        note(f"{type(error).__name__}: {error}")
        sys.exit(1)
