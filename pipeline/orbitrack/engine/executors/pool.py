"""The loop that feeds a scheduler's tasks to any executor's replicas, and replaces those that die or hang."""

import logging
import queue
import signal
import sys
import time
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from orbitrack.engine.executors.forkserver import handling
from orbitrack.engine.executors.replica import GpuStatus
from orbitrack.engine.failures import Fault, TaskError
from orbitrack.engine.scheduler import Attempt, Scheduler
from orbitrack.engine.worker import Outcome, Task
from orbitrack.errors import RunError

log = logging.getLogger(__name__)

# A replica of JPEG frames peaks at 0.9 GB, and one of video may also hold three decoders of 256 MB.
HOST_MEMORY_PER_REPLICA = 2 * 2**30
# A busy scene's tensors peak at 2 GB, beside a CUDA context.
GPU_MEMORY_PER_REPLICA = 5 * 2**29
# A core decodes and registers about 300 frames a second, so this many can feed the fastest card.
MAX_REPLICAS_PER_GPU = 16

HEALTH_CHECK_SECONDS = 0.5
IDLE_SECONDS = 60
START_SECONDS = 15
MAX_FAILED_STARTS = 8
MAX_BACKOFF = 8
BACKOFF_SECONDS = 300
"""After this long with no replica out of memory, one halving of their number is undone."""


class Loss(NamedTuple):
    """Why a replica's future failed."""

    reason: str
    out_of_memory: bool = False
    blameless: bool = False
    """Its machine was taken away, which says nothing about its task or about other replicas."""


class Sizing(NamedTuple):
    """How many replicas to run."""

    fit: int
    """On the machines present now."""
    wanted: int
    """More than fit, if that can prompt an autoscaler."""
    reservation: object = None
    """What each takes of its machine. When this changes, the replicas are replaced."""


class Replica(Protocol):
    """The driver's handle on one process with one copy of the model. If it is lost, its futures fail."""

    def ping(self) -> Future[GpuStatus]:
        """Ask for a sign of life, which comes once the replica can take tasks."""

    def submit(self, task: Task) -> Future[Outcome]:
        """Queue a task. A replica performs its tasks one at a time, in order."""

    def progress(self) -> float:
        """Return the last known value of `ReplicaWorker.progress`, without waiting."""

    def diagnose(self, error: BaseException) -> Loss:
        """Interpret the error of one of its futures."""

    def kill(self) -> None:
        """End the process at once, whatever it is doing."""


class Executor(Protocol):
    """Starts replicas. `ReplicaPool` decides when, and what they do."""

    start_timeout: float
    """Seconds to wait while no replica is running."""

    def size(self, backoff: int) -> Sizing:
        """Size the pool so that each machine runs 1 / 2**backoff of the replicas that it normally would."""

    def spawn(self) -> Replica:
        """Start a replica as last sized, without waiting for it to be ready."""

    def note_gpu(self, status: GpuStatus) -> None:
        """Take in what a new replica found. Raises if the run must not go on without that GPU."""

    def explain_wait(self) -> str:
        """Say in a sentence why replicas may be slow to start."""


def replicas_per_gpu(memory: int) -> int:
    """Return how many replicas may share a card that has this many bytes."""
    return min(max(memory // GPU_MEMORY_PER_REPLICA, 1), MAX_REPLICAS_PER_GPU)


@dataclass
class _ReplicaState:
    reservation: object
    started: bool = False
    in_doubt: bool = False
    """Another replica has died since it last answered, and it has been pinged."""
    retiring: bool = False
    """It gets no more tasks, and is killed once it has none."""
    tasks_done: int = 0
    attempts: deque[Attempt] = field(default_factory=deque)
    """The one that it is running, and any that is queued behind it."""
    since: float = field(default_factory=time.monotonic)
    """When it was spawned, began its present task or fell idle."""


class ReplicaPool:
    """Grows with the work at hand, up to what the executor has or can add."""

    def __init__(self, scheduler: Scheduler, executor: Executor, patience: float) -> None:
        self._scheduler = scheduler
        self._executor = executor
        self._patience = patience
        self._replicas: dict[Replica, _ReplicaState] = {}
        self._answers: queue.SimpleQueue[tuple[Replica, Attempt | None, Future[Any]]] = queue.SimpleQueue()
        self._backoff = self._failed_starts = 0
        self._sizing = executor.size(self._backoff)
        self._last_check = self._last_running = self._last_backoff = self._next_spawn = time.monotonic()
        self._warned = False

    def run(self) -> None:
        """Return when the scheduler has no task left. No replica outlives the call."""
        # By default SIGTERM skips all clean-up, and Ray's handler reports it as a crash.
        with handling(signal.SIGTERM, lambda number, _: sys.exit(128 + number)):
            try:
                # A lone scene is one task until it is planned. A second replica starts meanwhile.
                with self._scheduler.hashing_ahead():
                    self._scale_up(min(2, self._sizing.fit))
                while self._scheduler.demand:
                    self._scale_up(self._scheduler.demand)
                    self._dispatch()
                    self._collect()
                    if time.monotonic() - self._last_check > HEALTH_CHECK_SECONDS:
                        self._check_health()
            finally:
                for replica in self._replicas:
                    replica.kill()

    def _running(self) -> list[tuple[Replica, _ReplicaState]]:
        return [(replica, state) for replica, state in self._replicas.items() if state.started]

    def _scale_up(self, demand: int) -> None:
        if time.monotonic() >= self._next_spawn:
            for _ in range(min(self._sizing.wanted, demand) - len(self._replicas)):
                replica = self._executor.spawn()
                self._replicas[replica] = _ReplicaState(self._sizing.reservation)
                self._watch(replica, None, replica.ping())

    def _resize(self) -> None:
        """Retire the replicas that hold an outdated reservation, or are more than are wanted."""
        self._sizing = self._executor.size(self._backoff)
        kept = 0
        for replica, state in sorted(self._replicas.items(), key=lambda item: not item[1].started):
            state.retiring = state.reservation != self._sizing.reservation or kept >= self._sizing.wanted
            kept += not state.retiring
            if state.retiring and not state.attempts:
                self._remove(replica)

    def _dispatch(self) -> None:
        takers = [(r, state) for r, state in self._running() if not (state.retiring or state.in_doubt)]
        takers.sort(key=lambda taker: taker[1].since)  # One that has waited has prepared to finish a scene.
        parallelism = max(min(self._sizing.fit, self._sizing.wanted), 1)
        # A second task waits at each replica so that it never idles, but not once others may run out of work.
        for load, reserve in (0, 0), (1, parallelism):
            for replica, state in takers:
                if len(state.attempts) == load and self._scheduler.backlog > reserve:
                    if not (attempt := self._scheduler.take(parallelism)):
                        return
                    if not state.attempts:
                        state.since = time.monotonic()
                    state.attempts.append(attempt)
                    self._watch(replica, attempt, replica.submit(attempt.task))

    def _watch(self, replica: Replica, attempt: Attempt | None, future: Future[Any]) -> None:
        # Unlike waiting on all the futures, callbacks cost the same however many replicas there are.
        future.add_done_callback(lambda done: self._answers.put((replica, attempt, done)))

    def _collect(self) -> None:
        with suppress(queue.Empty):
            self._receive(*self._answers.get(timeout=HEALTH_CHECK_SECONDS))
            while True:
                self._receive(*self._answers.get_nowait())

    def _receive(self, replica: Replica, attempt: Attempt | None, future: Future[Any]) -> None:
        """Act on a task's answer or, with no attempt, on a ping's."""
        if not (state := self._replicas.get(replica)):
            return
        if error := future.exception():
            self._lose(replica, replica.diagnose(error))
        elif attempt:
            outcome = future.result()
            state.attempts.remove(attempt)
            self._scheduler.complete(attempt, outcome)
            if isinstance(outcome, TaskError) and outcome.fault is Fault.REPLICA:
                self._remove(replica, out_of_memory=outcome.out_of_memory)
            state.since = time.monotonic()
            state.tasks_done += 1
        elif state.in_doubt:
            state.in_doubt = False
        else:
            state.started, state.since, self._failed_starts = True, time.monotonic(), 0
            self._executor.note_gpu(future.result())
            self._resize()

    def _lose(self, replica: Replica, loss: Loss) -> None:
        """Remove a replica that died or hung, and count that against its task or its start-up."""
        state = self._replicas[replica]
        if loss.blameless:
            level = logging.WARNING if state.attempts else logging.DEBUG
            log.log(level, "a replica %s; others take over", loss.reason)
        elif state.attempts:
            error = TaskError(Fault.REPLICA, f"its replica {loss.reason}")
            self._scheduler.complete(state.attempts.popleft(), error)
        elif not state.started:
            self._note_failed_start(loss.reason)
        self._remove(replica, out_of_memory=loss.out_of_memory)
        # Idle replicas may have died with it, and each would cost the task that it was given an attempt.
        for other, state in self._running():
            if not (state.attempts or state.in_doubt):
                state.in_doubt, state.since = True, time.monotonic()
                self._watch(other, None, other.ping())

    def _note_failed_start(self, reason: str) -> None:
        self._failed_starts += 1
        if self._running():  # One bad machine is no reason to stop, or to try it again at once.
            if time.monotonic() >= self._next_spawn:
                log.warning("a new replica %s", reason)
                self._next_spawn = time.monotonic() + min(self._failed_starts, IDLE_SECONDS)
        elif self._failed_starts >= MAX_FAILED_STARTS:
            raise RunError(f"Replicas can't start. The last one {reason}. --verbose shows what they print.")

    def _remove(self, replica: Replica, *, out_of_memory: bool = False) -> None:
        """Kill a replica, and requeue its tasks at no cost to them."""
        state = self._replicas.pop(replica)
        replica.kill()
        for attempt in state.attempts:
            self._scheduler.requeue(attempt)
        # Replicas that were at work together run out together, and that calls for only one halving.
        if out_of_memory and state.since > self._last_backoff and (others := len(self._running())):
            self._last_backoff = time.monotonic()
            while min(self._sizing.fit, self._sizing.wanted) > others and self._backoff < MAX_BACKOFF:
                self._backoff += 1
                self._resize()
            log.warning("memory may be short, so fewer replicas will share each machine for a while")

    def _check_health(self) -> None:
        now = self._last_check = time.monotonic()
        if self._backoff and now - self._last_backoff > BACKOFF_SECONDS:
            self._backoff, self._last_backoff = self._backoff - 1, now
        self._resize()
        # The newest go first, so that a request for another node is withdrawn before a warm replica is.
        for replica, state in reversed(list(self._replicas.items())):
            elapsed = now - state.since
            if not state.attempts:
                is_surplus = len(self._replicas) > self._scheduler.demand
                if elapsed > IDLE_SECONDS and (is_surplus or state.in_doubt):
                    self._remove(replica)  # An autoscaler may then release its node.
            elif elapsed > state.attempts[0].timeout(self._patience):
                self._lose(replica, Loss(f"gave no answer for {elapsed:.0f} s (see --patience)"))
            elif (share := replica.progress() - state.tasks_done) > 0:
                self._scheduler.advance(state.attempts[0], min(share, 1))

        waited = now - self._last_running
        if self._running():
            self._last_running, self._warned = now, False
        elif waited > max(self._executor.start_timeout, START_SECONDS):
            raise RunError(f"No replica has started in {waited:.0f} s. {self._executor.explain_wait()}")
        elif waited > START_SECONDS and not self._warned:
            self._warned = True
            log.warning("waiting for a replica. %s", self._executor.explain_wait())
