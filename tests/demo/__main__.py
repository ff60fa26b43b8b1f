"""Play a whole switch through the real relay, against a fake backend, with no account."""

import argparse
import re
import signal
import sys
import tempfile
from contextlib import suppress

import click

from tests.demo import story
from tests.kit import Backend, Client, Relay

INTRODUCTION = """\
The relay is real. The provider, its two accounts, the model's answers and the client are fakes
on this machine, and all that they store is deleted at the end."""

DIRECTIONS = """\
mitmweb is open on this session: {url}
  1. Click the row marked 🤝 to read the handoff that the second account got.
  2. Click the row marked 📝 to read the summary that was waiting for the switch.
Press Ctrl-C to stop."""


class Stage:
    """Shows the client's side of the session, and the relay's log beside it."""

    def __init__(self, relay):
        self._relay, self._shown = relay, len(relay.log)

    def turn(self, client, request):
        line("you", request, "cyan")
        result = client.resume(request)
        if result.completed:
            line("model", result.answer, "green")
        else:
            line("error", re.search(r'"message": "(.*?)"|$', result.errors[0])[1], "red")
        return result

    def log_until(self, pattern):
        self._relay.wait_for_log(pattern)
        new = self._relay.log[self._shown :].rpartition("\n")[0]
        self._shown += len(new) + 1
        for text in new.splitlines():
            line("relay", re.sub(r"^\[[\d:.]+\] ?", "", text), "yellow")


def line(who, text, colour):
    click.echo(f"{click.style(f'{who:>7}', colour, bold=True)}  {text}")


def heading(text):
    click.secho(f"\n{text}", bold=True)


def play(backend, relay):
    first, second = backend.login("first", used=42), backend.login("second", rejects="others")
    backend.on_summary, stage = story.SUMMARY, Stage(relay)
    with Client(relay, first, model="gpt-5.5", commands=story.COMMANDS) as client:
        heading("1. You work on your first account, and its quota fills.")
        for request, replies in story.FIRST_TURNS.items():
            backend.script(*replies)
            stage.turn(client, request)
            line("quota", f"{first.used}% used", "magenta")
        stage.log_until("Summary stored")

        heading("2. The account hits its limit.")
        first.spend()
        stage.turn(client, story.LAST_REQUEST)
        stage.log_until("Limit hit")

        heading("3. You sign in with your second account and resume.")
        backend.script(story.LAST_ANSWER)
        stage.turn(client.sign_in(second), "Go on.")
        stage.log_until("Handoff delivered")

    heading("4. This is the block that reached the second account.")
    (block,) = backend.find(account=second, kind="turn", outcome="completed")[-1].blocks
    click.echo(block)


def browse(relay):
    from mitmproxy.tools.web.webaddons import open_browser

    url = relay.wait_for_log("Web server listening at").split()[-1]
    heading(DIRECTIONS.format(url=url))
    if sys.stdout.isatty():
        open_browser(url)
    relay.process.wait()


def main():
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--web", action="store_true", help="leave mitmweb open on the session")
    web = parser.parse_args().web
    sys.stdout.reconfigure(errors="replace")
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        signal.signal(getattr(signal, name), signal.default_int_handler)
    click.echo(INTRODUCTION)
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="context-relay-demo-") as folder,
        Backend() as backend,
        # With no password, mitmweb makes a token for this run.
        Relay(backend, folder, web=web, **({"web_password": ""} if web else {})) as relay,
    ):
        play(backend, relay)
        if web:
            browse(relay)


if __name__ == "__main__":
    main()
