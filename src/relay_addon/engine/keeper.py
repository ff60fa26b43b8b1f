"""The store as the event loop uses it: reads that give up in time, writes that try until done."""

import asyncio
import logging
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
        self._store = self._open(location)
        self._readable = True
        self._failing = False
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
            self._report(str(error) or "The store does not answer.")
            self._readable = False
            self._catch_up()
            return None

    def later(self, key: Hashable, write: Callable[[], Awaitable[object]]) -> None:
        """Run `write` until it raises no StoreError. A later one with the same key replaces it."""
        if len(self._pending) >= _MAX_PENDING and key not in self._pending:
            journal.warn(f"{_MAX_PENDING:,} writes wait for the store; further ones are dropped.")
            return
        self._pending[key] = write
        self._catch_up()

    def _catch_up(self) -> None:
        if not self.writing:
            self._writer = asyncio.create_task(self._write())

    async def _write(self) -> None:
        # A turn's changes come in a burst, and the turn itself goes first.
        await asyncio.sleep(0)
        while self._pending or not self._readable:
            try:
                await (self._write_next() if self._readable else self._probe())
                continue
            except StoreError as error:
                self._report(str(error))
            except Exception as error:
                journal.report("A write to the store was skipped", error)
            await asyncio.sleep(_RETRY_DELAY)
        if self._failing:
            self._failing = False
            journal.say("The store works again.")

    async def _write_next(self) -> None:
        key = next(iter(self._pending))
        write = self._pending.pop(key)
        try:
            await write()
        except StoreError:
            self._pending.setdefault(key, write)
            raise

    async def _probe(self) -> None:
        await self.call(Store.quotas)
        self._readable = True

    def _report(self, problem: str) -> None:
        """Once for each outage, however its cause is worded from one try to the next."""
        if not self._failing:
            self._failing = True
            outcome = "Turns go on, and handoffs are kept in memory meanwhile."
            journal.say(f"{problem} {outcome}", logging.WARNING)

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
            with suppress(OSError):
                if error.damaged and (aside := store.connection.set_aside()):
                    journal.warn(f"The store is damaged. It is kept as {aside}; a new one starts.")
        # Once more, on a new connection: a database server may have dropped an idle one.
        return query(store)
