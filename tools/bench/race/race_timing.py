"""Finds a peer's best way to do a job, in a process of its own."""

import ctypes
import gc
import math
import multiprocessing
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Work = Callable[[], Any]


@dataclass
class Way:
    """`prepare(batch size, count)` gives the work on the first `count` samples.

    `figure` turns what the work's first call returns into the number that lossland must agree with.
    """

    name: str
    sizes: Sequence[int]
    prepare: Callable[[int, int], Work]
    figure: Callable[[Any], float] = float
    # Its first call is never a fair time.
    compiles: bool = False


@dataclass
class Lap:
    """`seconds` are for one sample. A lap that was dropped after its trial has no figure."""

    way: str
    seconds: float
    figure: float | None
    megabytes: float
    size: int = 0
    # The standard error of a figure that is an estimate.
    error: float = 0


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(way: Way, size: int, count: int, is_final: bool) -> Lap:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak of memory.
    work = way.prepare(size, count)
    start = time.perf_counter()
    result = work()
    first = time.perf_counter() - start
    megabytes = peak_megabytes()
    figure = way.figure(result) if is_final else None
    # Warming up makes no difference to work that takes seconds.
    times = [first] if first > 3 and not way.compiles else []
    while not times or sum(times) < (0.6 if is_final else 0.1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    name = ", ".join(filter(None, (way.name, f"batch {size}" if len(way.sizes) > 1 else "")))
    return Lap(name, min(times) / count, figure, megabytes, size)


def best_lap(ways: Sequence[Way], samples: int, to_beat: float) -> Lap | None:
    """Tries each way on a quarter of the samples, at growing batch sizes, and the best on all of them."""
    trials: list[tuple[Lap, Way]] = []

    def fastest() -> float:
        return min((lap.seconds for lap, _ in trials), default=math.inf)

    for way in ways:
        before = math.inf
        for place, size in enumerate(way.sizes):
            count = min(samples, max(1, samples // 4 // size) * size)
            lap = measure(way, size, count, count == samples)
            trials.append((lap, way))
            rivals = [other.seconds for other, _ in trials if other.size == size]
            # A small batch may be far from a way's best, so it must lose clearly.
            hopeless = lap.seconds > min(1.3 * min(rivals), (2 if place > 0 else 4) * to_beat)
            if hopeless or lap.seconds > 1.05 * before:
                break
            before = lap.seconds
    trials.sort(key=lambda trial: trial[0].seconds)
    if not trials or (fastest() > 1.4 * to_beat and trials[0][0].figure is None):
        return trials[0][0] if trials else None
    # A second finalist only where it is close, and quick.
    close = trials[:2] if fastest() * samples < 2 else trials[:1]
    finals = [
        lap if lap.figure is not None else measure(way, lap.size, samples, True)
        for lap, way in close
        if lap.seconds < 1.15 * fastest()
    ]
    return min(finals, key=lambda lap: lap.seconds)


def serve(answer: Connection, cores: set[int], function: Callable[..., Any], arguments: Any) -> None:
    warnings.simplefilter("ignore")
    os.sched_setaffinity(0, cores)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The table alone goes to stdout.
    try:
        answer.send(function(*arguments))
    except Exception as error:
        answer.send(RuntimeError(f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"))


def in_own_process(cores: set[int], patience: float, function: Callable[..., T], *arguments: Any) -> T:
    """No peer's threads or memory outlive it. All are forked from one process that has imported PyTorch."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=serve, args=(sender, cores, function, arguments))
    process.start()
    sender.close()
    try:
        result = receiver.recv() if receiver.poll(patience) else RuntimeError(f"not done in {patience:g} s")
    except EOFError:
        result = RuntimeError("its process ended")
    finally:
        process.kill()
        process.join()
    if isinstance(result, RuntimeError):
        raise result
    return result
