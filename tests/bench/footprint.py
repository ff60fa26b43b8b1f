"""Start-up and memory, each of a process that has just been started on the home it had before."""

import asyncio
import time

from tests.bench.cases import Case
from tests.bench.turns import Round

SECONDS, MEMORY = "Start-up in s", "Resident memory in MB"
READY, SERVED = "until it is ready", "until its first turn is served"
IDLE, AFTER, PEAK = "idle", "after 32 × 4 MB", "peak"


async def startup(target):
    target.stop()
    async with Round(target, Case("HTTP/1", "20 KB")) as round:
        started = time.perf_counter()
        target.start()
        ready = time.perf_counter()
        await round.warm(1)
        served = time.perf_counter()
    return {READY: {SECONDS: ready - started}, SERVED: {SECONDS: served - started}}


async def memory(target):
    await startup(target)
    target.settled_cpu()
    idle = target.megabytes("VmRSS")
    async with Round(target, Case("HTTP/1", "4 MB")) as round:
        await round.timed(round.side_by_side(await round.warm(32), 1), "calm")
        # Time for a collector to act. The sessions are still open, as a user's would be.
        await asyncio.sleep(3)
        after, peak = target.megabytes("VmRSS"), target.megabytes("VmHWM")
    return {IDLE: {MEMORY: idle}, AFTER: {MEMORY: after}, PEAK: {MEMORY: peak}}
