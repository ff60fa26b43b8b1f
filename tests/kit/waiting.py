"""Waiting on a condition."""

import time


def wait_until(condition, what="", timeout=20):
    """Return the first true value of `condition()`. `what` may be a function of no arguments."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            described = what() if callable(what) else what or condition
            raise TimeoutError(f"waited {timeout} s for {described}")
        time.sleep(0.01)
    return value
