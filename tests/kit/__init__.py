"""The fake backend and the real programs around it, for tests, the demo and the benchmark.

With the fixtures of conftest.py:

    def test_a_switch(backend, relay, codex, transport):
        a, b = backend.login("a", used=88), backend.login("b", rejects="others")
        backend.script(patch("parser.py"), shell("false"), say("It fails."))
        user = codex(relay, a)  # Or client(relay, a), which needs no Node.
        assert user.run("Write a parser").answer == "It fails."
        relay.wait_for_handoff()

        a.spend()
        assert user.sign_in(b).resume("Go on").clean
        assert backend.served[-1].account is b
        assert len(backend.served[-1].blocks) == 1
        assert not backend.leaks

Outside pytest: `with Backend() as backend, Relay(backend, folder) as relay: ...`.
"""

from .accounts import LIMIT_FORMS, WEEK, Account, Limit, Window
from .answers import Endless, Garbage, Gate, Reply, Status, patch, plan, say, shell, summary
from .backend import Backend
from .certificates import UNRELATED_HOST, trusting
from .client import Client, message, open_socket
from .codex import CODEX, Codex
from .process import BackendProcess
from .records import Request
from .relay import BIN, ROOT, Relay, clean_environment, free_port
from .results import Result
from .waiting import wait_until

__all__ = [
    "BIN",
    "CODEX",
    "LIMIT_FORMS",
    "ROOT",
    "UNRELATED_HOST",
    "WEEK",
    "Account",
    "Backend",
    "BackendProcess",
    "Client",
    "Codex",
    "Endless",
    "Garbage",
    "Gate",
    "Limit",
    "Relay",
    "Reply",
    "Request",
    "Result",
    "Status",
    "Window",
    "clean_environment",
    "free_port",
    "message",
    "open_socket",
    "patch",
    "plan",
    "say",
    "shell",
    "summary",
    "trusting",
    "wait_until",
]
