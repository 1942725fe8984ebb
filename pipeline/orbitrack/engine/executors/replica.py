"""What runs inside a replica's process, on either executor. Each replica imports it, so it is kept light."""

import ctypes
import gc
import os
import platform
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from itertools import takewhile
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import fsspec.config

from orbitrack.engine.executors.forkserver import end_with_parent
from orbitrack.engine.failures import TaskError
from orbitrack.engine.worker import Detect, Outcome, Task, Worker

FINISHING_MODULES = (
    "orbitrack.trackers.windows",
    "orbitrack.tables.build",
    "pyarrow.compute",
    "scipy.optimize",
)

WorkerFactory = Callable[[str], Worker]
"""Makes a worker for a device. It is pickled, and called in the replica's process."""


class GpuStatus(NamedTuple):
    """What a replica found on the GPU that it was given."""

    memory: int = 0
    """The card's size in bytes, or 0 if there is none that works."""
    problem: str = ""
    """Why torch can't use it."""


class ReplicaWorker:
    """A worker with a process to itself, which it tunes for throughput on one core."""

    def __init__(self, make_worker: WorkerFactory, gpu: bool, fsspec_settings: Mapping[str, Any]) -> None:
        _tune_process()
        for protocol, options in fsspec_settings.items():
            own = fsspec.config.conf.get(protocol)
            fsspec.config.conf[protocol] = own | options if isinstance(own, dict) else options
        self._gpu = _probe_gpu() if gpu else GpuStatus()
        self._worker = make_worker("cuda" if self._gpu.memory else "cpu")
        self._tasks_done, self._progress = 0, 0.0

    def gpu_status(self) -> GpuStatus:
        return self._gpu

    def progress(self) -> float:
        """Return the number of tasks performed so far, plus the share that is done of the one in hand."""
        return self._progress

    def perform(self, task: Task, notify: Callable[[float], None] | None = None) -> Outcome:
        """Perform a task. `notify` is called with each new value of `progress`."""

        def report(share: float) -> None:
            self._progress = self._tasks_done + share
            if notify:
                notify(self._progress)

        outcome = self._worker.perform(task, report)
        self._tasks_done += 1
        gc.collect(0)
        return outcome


def serve(pipe: Connection, environment: Mapping[str, str], verbose: bool) -> None:
    """The main loop of a local replica. It ends when the driver does, however that ends."""
    end_with_parent()
    os.environ.clear()
    os.environ.update(environment)
    # What libraries print would garble the progress bar, and may hold URLs with secrets.
    if not verbose:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.dup2(2, 1)  # Standard output is kept for the run's summary.
    with suppress(EOFError, ConnectionError):
        worker = ReplicaWorker(*pipe.recv())
        while True:
            task = pipe.recv()
            pipe.send(worker.gpu_status() if task is None else worker.perform(task, pipe.send))
            if isinstance(task, Detect):
                _prepare_to_finish(pipe)


def _prepare_to_finish(pipe: Connection) -> None:
    """Until the next task comes, import what linking and publishing will need."""
    for module in takewhile(lambda _: not pipe.poll(), FINISHING_MODULES):
        with suppress(Exception):  # The task that needs it meets the same error, and reports it.
            import_module(module)


def _tune_process() -> None:
    # The executors limit OpenMP to one thread. OpenCV has a pool of its own.
    os.environ["OPENCV_FOR_THREADS_NUM"] = "1"
    # On a busy core, the reading and the detecting thread then take longer turns, and keep the cache.
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # At the usual pace, collecting garbage takes a third of the time that importing torch and Numba does.
    gc.set_threshold(50_000)
    # glibc returns image-sized blocks to the kernel at once, and faulting them in again is slow.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8  # From malloc.h.
        for parameter, value in ((trim_threshold, 2**29), (mmap_threshold, 2**25), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(parameter, value)


def _probe_gpu() -> GpuStatus:
    """Run a kernel, since `torch.cuda.is_available` is also true of a card that the build has no code for."""
    import torch

    try:
        torch.ones(1, device="cuda").add(1).item()
        return GpuStatus(memory=torch.cuda.mem_get_info()[1])
    except Exception as error:
        if TaskError.of(error).out_of_memory:
            raise  # The card works, and this replica is one too many for it.
        return GpuStatus(problem=str(error).strip().partition("\n")[0].rstrip("."))
