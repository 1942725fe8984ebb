"""Replicas as worker processes on this machine. They talk to the driver through pipes, and open no port."""

import csv
import logging
import math
import os
import signal
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import fsspec.config
import loky
import psutil

from orbitrack.engine.executors.forkserver import ONE_THREAD, start_process
from orbitrack.engine.executors.pool import (
    HOST_MEMORY_PER_REPLICA,
    START_SECONDS,
    Loss,
    Sizing,
    replicas_per_gpu,
)
from orbitrack.engine.executors.replica import GpuStatus, WorkerFactory, serve
from orbitrack.engine.worker import Outcome, Task
from orbitrack.errors import UsageError
from orbitrack.settings import Settings

log = logging.getLogger(__name__)


class LocalExecutor:
    """One replica for each core, as far as the memory of the machine and of its GPUs allows."""

    start_timeout = math.inf  # Each start has a timeout of its own.

    def __init__(self, make_worker: WorkerFactory, settings: Settings) -> None:
        self._make_worker = make_worker
        self._settings = settings
        self._host_fit = min(int(loky.cpu_count()), available_memory() // HOST_MEMORY_PER_REPLICA)
        gpus = {} if settings.device == "cpu" else visible_gpus()
        if settings.device == "cuda" and not gpus:
            raise UsageError("--device cuda needs a GPU, and nvidia-smi finds none that this run may use.")
        self._gpu_fit = {gpu: replicas_per_gpu(free) for gpu, free in gpus.items()}
        self._replicas: list[LocalReplica] = []

    def size(self, backoff: int) -> Sizing:
        fit = min(self._host_fit, sum(self._gpu_fit.values())) if self._gpu_fit else self._host_fit
        count = max((self._settings.replicas or fit) >> backoff, 1)
        return Sizing(count, count)

    def spawn(self) -> "LocalReplica":
        self._replicas = [replica for replica in self._replicas if not replica.killed]
        taken = [replica.gpu for replica in self._replicas]
        gpu = min(self._gpu_fit, key=lambda gpu: taken.count(gpu) / self._gpu_fit[gpu], default="")
        self._replicas.append(LocalReplica(self._make_worker, gpu, self._settings))
        return self._replicas[-1]

    def note_gpu(self, status: GpuStatus) -> None:
        if status.problem and self._settings.device == "cuda":
            raise UsageError(f"--device cuda needs a GPU that torch can use: {status.problem}.")
        # A laptop's GPU is no reason to stop. The replica has already fallen back on its core.
        if status.problem and self._gpu_fit:
            log.warning("computing on the CPU, as torch can't use this machine's GPU: %s", status.problem)
            self._gpu_fit = {}

    def explain_wait(self) -> str:
        return "This machine may be overloaded."


class LocalReplica:
    """A process, and a thread of the driver that waits for its answers.

    A process pool would not do: it can't kill one hung worker, and one worker's death fails all its tasks.
    """

    def __init__(self, make_worker: WorkerFactory, gpu: str, settings: Settings) -> None:
        self.gpu, self.killed = gpu, False
        self._progress = 0.0
        self._ping_timeout = max(settings.patience, START_SECONDS)
        self._pipe, far_end = Pipe()
        environment = os.environ | ONE_THREAD | {"CUDA_VISIBLE_DEVICES": gpu}
        with far_end:
            self._process = start_process(serve, far_end, environment, settings.verbose)
        self._calls = ThreadPoolExecutor(1)
        self._set_up = self._calls.submit(self._pipe.send, (make_worker, bool(gpu), fsspec.config.conf))

    def ping(self) -> Future[GpuStatus]:
        return self._calls.submit(self._call, None, self._ping_timeout)

    def submit(self, task: Task) -> Future[Outcome]:
        return self._calls.submit(self._call, task)

    def progress(self) -> float:
        return self._progress

    def diagnose(self, error: BaseException) -> Loss:
        if isinstance(error, TimeoutError):
            return Loss(f"gave no answer for {self._ping_timeout:g} s (see --patience)")
        if not isinstance(error, EOFError | OSError):
            raise error  # A message could not be pickled, which is a bug.
        if self._process is None:
            return Loss("died while its libraries were loading")
        self._process.join(timeout=5)
        status = self._process.exitcode or 0
        if status == -signal.SIGKILL:  # That is how the kernel ends a process when memory runs out.
            return Loss("died: it was killed, or ran out of memory", out_of_memory=True)
        return Loss(f"died: {signal.strsignal(-status) if status < 0 else f'exit status {status}'}")

    def kill(self) -> None:
        self.killed = True
        if self._process and self._process.is_alive():
            self._process.kill()
        self._calls.submit(self._pipe.close)
        self._calls.shutdown(wait=False)

    def _call(self, task: Task | None, timeout: float | None = None) -> Any:
        self._set_up.result()
        self._pipe.send(task)
        if not self._pipe.poll(timeout):
            raise TimeoutError
        while isinstance(answer := self._pipe.recv(), float):
            self._progress = answer
        return answer


def visible_gpus() -> dict[str, int]:
    """Return each GPU's free bytes, by its name in CUDA_VISIBLE_DEVICES. Asking torch would take seconds."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    except FileNotFoundError:
        return {}
    except subprocess.CalledProcessError as error:
        log.warning("no GPU will be used, as nvidia-smi fails: %s", (error.stdout + error.stderr).strip())
        return {}
    by_uuid, by_index = {}, {}
    for index, uuid, free in csv.reader(lines, skipinitialspace=True):
        # A card that shares the host's memory, or is split by MIG, gives no figure.
        by_uuid[uuid] = by_index[index] = int(free) * 2**20 if free.isdecimal() else 0
    if chosen is None or not by_uuid:
        return by_uuid
    return {gpu: (by_uuid | by_index).get(gpu, 0) for gpu in chosen.split(",") if gpu not in ("", "-1")}


def available_memory(root: Path = Path("/")) -> int:
    """Return the bytes available on this machine, or a container's or service's limit if that is lower."""
    limits = [psutil.virtual_memory().available]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            name = "memory.limit_in_bytes" if controller else "memory.max"  # Control groups v1 and v2.
            for ancestor in (inner := Path(group.lstrip("/")), *inner.parents):
                with suppress(OSError, ValueError):
                    limits.append(int((root / "sys/fs/cgroup" / controller / ancestor / name).read_text()))
    return int(min(limits))
