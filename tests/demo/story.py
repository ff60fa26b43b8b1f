"""What the user types in the demo, and what the fake model and its commands answer."""

import json

from tests.kit import Reply, patch, plan, say, shell

TESTS = "pytest tests/test_export.py"
COMMANDS = {
    TESTS: (1, "FAILED tests/test_export.py::test_refund_rows - AssertionError: '-0.00' != '0.00'")
}


def _plan(done):
    steps = ["Write the CSV exporter", "Add the command", "Test refunds", "Document --since"]
    states = ["completed"] * done + ["in_progress"] + ["pending"] * len(steps)
    return plan(dict(zip(steps, states, strict=False)))


FIRST_TURNS = {
    "Add a CSV export of invoices. Keep amounts as decimals, never floats.": [
        _plan(done=0),
        patch("billing/export.py"),
        say("The exporter is in billing/export.py and streams its rows.", used=61),
    ],
    "Give it a command with a --since flag. Accounting wants semicolons.": [
        patch("billing/cli.py"),
        _plan(done=2),
        say("`billing export --since DATE` writes semicolon-separated rows.", used=79),
    ],
    "Now test it, with refunds too.": [
        patch("tests/test_export.py"),
        shell(TESTS),
        say("One test fails: a full refund is written as -0.00.", used=88),
    ],
}
LAST_REQUEST = "Fix that, then write the docs."
LAST_ANSWER = say("I will normalise the negative zero in billing/export.py, then document --since.")

SUMMARY = Reply(
    json.dumps(
        {
            "summary": "Adding a CSV export of invoices. The exporter and its command work.",
            "taskProgress": "test_refund_rows fails on a negative zero. The docs are not begun.",
            "keyDecisions": ["Amounts stay Decimal.", "Semicolons separate, for accounting."],
            "activeEntities": ["billing/export.py", "test_refund_rows"],
        }
    )
)
