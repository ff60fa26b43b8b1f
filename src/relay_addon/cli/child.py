"""A command that runs as if the user had started it: same terminal, signals and exit status."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

_PASSED = {"SIGINT", "SIGQUIT", "SIGBREAK", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"}
_TYPED = {"SIGINT", "SIGQUIT", "SIGBREAK"}


def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The status as a shell reports it: 128 plus its number if a signal ended the command."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        if child is None:
            early.append(number)
        # The terminal sends Ctrl-C to both of us, and a second one may mean "quit at once".
        elif signal.Signals(number).name not in _TYPED or not _in_foreground():
            child.send_signal(number)

    # One that is ignored, as under nohup, is inherited that way only if left alone.
    passed = [s for s in signal.Signals if s.name in _PASSED]
    before = {s: signal.signal(s, pass_on) for s in passed if signal.getsignal(s) != signal.SIG_IGN}
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False)
        for number in early:
            child.send_signal(number)
        status = child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return 128 - status if status < 0 else status


def _in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
