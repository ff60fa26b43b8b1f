"""Work that must not hold up the event loop, or a turn."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from relay_addon import journal

# Parsing holds the interpreter's lock, so more threads would only crowd out the event loop.
_POOL = ThreadPoolExecutor(2, "relay-parse")


async def off_loop[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return await asyncio.wrap_future(_POOL.submit(function, *args, **kwargs))


class Background:
    """Tasks that nothing awaits. One that fails says why in the log."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, object], outcome: str) -> asyncio.Task[None]:
        async def contained() -> None:
            with journal.contained(outcome):
                await work

        task = asyncio.create_task(contained())
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task
