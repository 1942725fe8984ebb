"""Hands out the tasks of a run and takes in their outcomes, whichever executor performs them."""

import logging
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile

from orbitrack.engine.failures import Fault, TaskError, retry
from orbitrack.engine.lock import Lease
from orbitrack.engine.summary import Summary
from orbitrack.engine.worker import (
    Counted,
    Detect,
    Finish,
    Finished,
    GpuUse,
    Job,
    Outcome,
    Plan,
    Planned,
    Task,
)
from orbitrack.errors import RunError
from orbitrack.io import storage
from orbitrack.io.content import content_hash
from orbitrack.io.discovery import relist
from orbitrack.tables.layout import name_of
from orbitrack.tables.store import Store

log = logging.getLogger(__name__)

ATTEMPTS = 4
MAX_REPEATS = 3
"""The run stops once this many scenes in a row have met the same unexpected error, or been refused access."""
# A task's timeout grows by one `patience` for each of these amounts of work.
PIXELS_PER_PATIENCE = 1e9
DETECTIONS_PER_PATIENCE = 5e6


@dataclass
class _OpenScene:
    job: Job
    planned: Planned | None = None
    units_left: int = 0
    detections: int = 0
    frames_left: float = 0
    closed: bool = False


@dataclass(eq=False)
class Attempt:
    """A task that is ready or in flight."""

    scene: _OpenScene
    task: Task
    weight: float = 0
    """The amount of work, in multiples of `patience`."""
    frames_left: float = 0
    failures: int = 0

    def timeout(self, patience: float) -> float:
        """Seconds after which the task is taken to hang. Doubling lets one that is merely slow finish."""
        return patience * (1 + self.weight) * 2.0**self.failures


class Scheduler:
    """An executor calls `take`, and then `complete` or `requeue`, from one thread until `demand` is 0.

    A scene is opened only when no other work is ready, so the work in flight stays bounded.
    """

    def __init__(
        self, jobs: Sequence[Job], summary: Summary, lease: Lease, patience: float, deadline: float = math.inf
    ) -> None:
        self.summary = summary
        self.scene_count = len(jobs)
        self.frames_done = 0.0
        self._lease = lease
        self._patience = patience
        self._deadline = deadline
        self._unopened = deque(jobs)
        self._ready: deque[Attempt] = deque()
        self._in_flight = 0
        self._opened = 0
        self._frames_known = 0.0
        self._content_hashes: dict[str, str] = {}
        self._notes: set[str] = set()
        self._recent_errors: deque[str] = deque(maxlen=MAX_REPEATS)
        self._gpu_busy: dict[str, deque[GpuUse]] = defaultdict(lambda: deque(maxlen=64))
        self._frames_before = summary.frames
        self._scenes_before = len(summary.done) + len(summary.failed)

    @property
    def backlog(self) -> int:
        """The number of tasks that could start now."""
        return len(self._ready) + len(self._unopened)

    @property
    def demand(self) -> int:
        """The number of tasks that could start now or are in flight."""
        return self.backlog + self._in_flight

    @property
    def scenes_ended(self) -> int:
        return len(self.summary.done) + len(self.summary.failed) - self._scenes_before

    @property
    def frames_expected(self) -> float | None:
        """The frames to detect in all, taking scenes that are not open yet to be of average length."""
        return self._frames_known * (1 + len(self._unopened) / self._opened) if self._opened else None

    @contextmanager
    def hashing_ahead(self) -> Iterator[None]:
        """While the driver only waits, hash the first scenes on its core, so that no replica has to."""
        jobs, ended = list(self._unopened), threading.Event()

        def hash_each() -> None:
            for listed, _, provenance, _ in takewhile(lambda _: not ended.is_set(), jobs):
                if not provenance.content_hash and storage.is_local(listed.url):
                    with suppress(Exception):  # The scene's own task meets it again.
                        self._content_hashes[listed.id] = content_hash(listed)

        threading.Thread(target=hash_each, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def take(self, replicas: int) -> Attempt | None:
        """The next task, if one is ready. Scenes are cut so that this many replicas have work."""
        self._enforce_deadline()
        while self._ready and self._ready[0].scene.closed:
            self._ready.popleft()
        if self._ready:
            attempt = self._ready.popleft()
        elif self._unopened:
            # The last scenes are too few to go round, so they are shared out.
            job, left_over = self._unopened.popleft(), self.scene_count % replicas
            sharers = math.ceil(replicas / left_over) if len(self._unopened) < left_over else 1
            attempt = Attempt(_OpenScene(job), Plan(job, sharers))
        else:
            return None
        retry(self._lease.confirm, self._patience)
        self._in_flight += 1
        return attempt

    def requeue(self, attempt: Attempt) -> None:
        """Take back a task whose replica was lost through no fault of the task."""
        self._in_flight -= 1
        self._ready.appendleft(attempt)

    def advance(self, attempt: Attempt, share: float) -> None:
        """Note that this share of a task, from 0 to 1, is done. Late and repeated notes do no harm."""
        if isinstance(task := attempt.task, Detect) and not attempt.scene.closed:
            frames = max(attempt.frames_left - (1 - share) * task.frames, 0)
            attempt.frames_left -= frames
            attempt.scene.frames_left -= frames
            self.frames_done += frames
            self.summary.frames = self._frames_before + round(self.frames_done)

    def complete(self, attempt: Attempt, outcome: Outcome) -> None:
        """Take in a task's outcome. Raises RunError if the run must stop."""
        self._in_flight -= 1
        self.summary.core_seconds += outcome.core_seconds
        if (scene := attempt.scene).closed:
            return
        match outcome:
            case TaskError():
                self._handle(attempt, outcome)
            case Planned():
                self._open(scene, outcome)
            case Counted(detections, gpu_use):
                if gpu_use:
                    self._count_gpu_time(gpu_use)
                scene.detections += detections
                scene.units_left -= 1
                self.advance(attempt, 1)
                self._finish_if_detected(scene)
            case Finished(tracks, quality, notes):
                self._close(scene)
                self._recent_errors.clear()
                self.summary.done.append(scene_id := scene.job.listed.id)
                self.summary.quality[scene_id] = quality
                self.summary.notes |= {scene_id: notes.splitlines()} if notes else {}
                self._log_notes(scene_id, notes.splitlines())
                log.info(
                    "done %s: %d tracks%s", scene_id, tracks, "" if quality == "good" else f", {quality}"
                )

    def _log_notes(self, scene_id: str, notes: Iterable[str]) -> None:
        for note in sorted(set(notes) - self._notes):
            self._notes.add(note)
            log.warning("note on %s: %s", scene_id, note)

    def _count_gpu_time(self, use: GpuUse) -> None:
        """Replicas share a GPU, so count only the part of this use that no recent one covers."""
        start = use.start
        for other in sorted(self._gpu_busy[use.gpu]):
            self.summary.gpu_seconds += max(min(other.start, use.end) - start, 0)
            start = max(start, other.end)
        self.summary.gpu_seconds += max(use.end - start, 0)
        self._gpu_busy[use.gpu].append(use)

    def _open(self, scene: _OpenScene, planned: Planned) -> None:
        self._log_notes(planned.scene.id, planned.scene.notes)
        scene.planned, scene.units_left = planned, len(planned.undetected)
        for unit in planned.undetected:
            task = Detect(planned.scene, planned.cache, unit)
            self._ready.append(Attempt(scene, task, unit.pixels / PIXELS_PER_PATIENCE, task.frames))
            scene.frames_left += task.frames
        self._opened += 1
        self._frames_known += scene.frames_left
        self._finish_if_detected(scene)

    def _finish_if_detected(self, scene: _OpenScene) -> None:
        if scene.planned and not scene.units_left:
            weight = scene.detections / DETECTIONS_PER_PATIENCE
            task = Finish(scene.job, scene.planned, self._content_hashes.get(scene.job.listed.id))
            self._ready.appendleft(Attempt(scene, task, weight))

    def _handle(self, attempt: Attempt, error: TaskError) -> None:
        job, out = attempt.scene.job, self._lease.out
        if error.traceback:
            log.debug("%s", error.traceback)
        if error.fault is Fault.RUN:
            error.save(out, "run")
            raise RunError(error.reason)
        if not (error.fault is Fault.STORE and self._wait_for_stores(job)):
            attempt.failures += 1  # An outage is not held against the scene.
        if error.fault in (Fault.STORE, Fault.REPLICA) and attempt.failures < ATTEMPTS:
            log.warning("retrying %s: %s", job.listed.id, error.reason)
            self._ready.appendleft(attempt)
            return

        self._close(attempt.scene)
        retry(self._lease.confirm, self._patience)
        reason, where = error.reason, error.save(out, name_of(job.listed.id))
        if error.fault is Fault.UNEXPECTED:
            reason = f"unexpected error, which is a bug and no fault of the scene: {reason}. {where}"
        store = Store(out, self._lease.url)
        retry(
            lambda: store.record_failure(job.listed.id, reason, job.provenance, error.hopeless),
            self._patience,
        )
        self.summary.failed[job.listed.id] = reason
        log.error("failed %s: %s", job.listed.id, reason)
        # Scenes that fail as they did before come last and together, and must not stop every run.
        if error.origin and reason != job.earlier_error:
            self._recent_errors.append(error.origin)
            if self._recent_errors.count(error.origin) == MAX_REPEATS:
                raise RunError(f"{MAX_REPEATS} scenes in a row met the same error: {error.reason}. {where}")

    def _wait_for_stores(self, job: Job) -> bool:
        """Wait until the output and the job's scene both answer, and say whether either was away."""
        return retry(self._lease.renew, self._patience) | retry(lambda: relist(job.listed), self._patience)

    def _enforce_deadline(self) -> None:
        """Past the deadline only publishing goes on. Units already detected are cached for the next run."""
        if time.monotonic() < self._deadline:
            return
        self.summary.deferred += [job.listed.id for job in self._unopened]
        self._unopened.clear()
        for attempt in self._ready:
            if not attempt.scene.closed and not isinstance(attempt.task, Finish):
                self._close(attempt.scene)
                self.summary.deferred.append(attempt.scene.job.listed.id)

    def _close(self, scene: _OpenScene) -> None:
        scene.closed = True
        self._frames_known -= scene.frames_left
