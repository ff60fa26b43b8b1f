"""The store as the event loop uses it: reads that give up in time, writes that try until done."""

import asyncio
import queue
import threading
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from relay_addon import journal
from relay_addon.store import Store, StoreError

_READ_TIMEOUT = 2
_RETRY_DELAY = 1
_MAX_PENDING = 10_000


class Keeper:
    def __init__(self, location: str) -> None:
        self.generation = 1
        """Goes up when a new store takes the place of the old, and so lacks what was stored."""
        self._store = self._open(location)
        self._readable = True
        self._pending: dict[Hashable, Callable[[], Awaitable[object]]] = {}
        self._writer: asyncio.Task[None] | None = None
        self._calls: queue.SimpleQueue[tuple[Callable[[Store], Any], Future[Any]]]
        self._calls = queue.SimpleQueue()
        # A daemon, unlike an executor's threads: a database that hangs must not hold up Ctrl-C.
        threading.Thread(target=self._serve, name="relay-store", daemon=True).start()

    @staticmethod
    def _open(location: str) -> Store:
        # Reads queue behind a write, so a write to a locked store must give up soon.
        return Store(location, patience=0.1)

    def move_to(self, location: str) -> None:
        if location != self._store.connection.location:
            self._store = self._open(location)
            self.generation += 1

    @property
    def writing(self) -> asyncio.Task[None] | None:
        return self._writer if self._writer and not self._writer.done() else None

    async def call[T](self, query: Callable[[Store], T]) -> T:
        future: Future[T] = Future()
        self._calls.put((query, future))
        return await asyncio.wrap_future(future)

    async def read[T](self, query: Callable[[Store], T]) -> T | None:
        """None if the store cannot be read. Only the first turn to find that out waits for it."""
        if not self._readable:
            return None
        try:
            return await asyncio.wait_for(self.call(query), _READ_TIMEOUT)
        except (StoreError, TimeoutError) as error:
            _report(str(error) or "The store does not answer.")
            self._readable = False
            self.later("probe", self._probe)
            return None

    async def _probe(self) -> None:
        await self.call(Store.quotas)
        self._readable = True
        journal.say("The store can be read again.")

    def later(self, key: Hashable, write: Callable[[], Awaitable[object]]) -> None:
        """Run `write` until it raises no StoreError. A later one with the same key replaces it."""
        if len(self._pending) >= _MAX_PENDING and key not in self._pending and key != "probe":
            journal.warn(f"{_MAX_PENDING:,} writes wait for the store; further ones are dropped.")
            return
        self._pending[key] = write
        if not self.writing:
            self._writer = asyncio.create_task(self._write())

    async def _write(self) -> None:
        # A turn's changes come in a burst, and the turn itself goes first.
        await asyncio.sleep(0)
        while self._pending:
            key = next(iter(self._pending))
            write = self._pending.pop(key)
            with journal.contained("A write to the store was skipped"):
                try:
                    await write()
                except StoreError as error:
                    _report(str(error))
                    self._pending.setdefault(key, write)
                    if "probe" in self._pending:
                        self._pending = {"probe": self._pending["probe"], **self._pending}
                    await asyncio.sleep(_RETRY_DELAY)

    def _serve(self) -> None:
        while True:
            query, future = self._calls.get()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._run(query))
                except Exception as error:
                    future.set_exception(error)
            del query, future

    def _run[T](self, query: Callable[[Store], T]) -> T:
        store = self._store
        try:
            return query(store)
        except StoreError as error:
            if error.damaged:
                with suppress(OSError):
                    aside = store.connection.set_aside()
                    self.generation += 1
                    journal.warn(f"The store is damaged. It is kept as {aside}; a new one starts.")
        # Once more, on a new connection: a database server may have dropped an idle one.
        return query(store)


def _report(problem: str) -> None:
    journal.warn(f"{problem} Turns go on, and handoffs are kept in memory meanwhile.")
