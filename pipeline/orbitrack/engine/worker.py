"""The tasks of a run, their outcomes, and the worker that performs them. No task or outcome holds pixels."""

import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from orbitrack.engine import stages
from orbitrack.engine.cache import Detected, DetectionCache
from orbitrack.engine.failures import SceneChangedError, TaskError
from orbitrack.engine.units import Unit, cut, default_chunk
from orbitrack.errors import RunError
from orbitrack.io.content import content_hash
from orbitrack.io.discovery import ListedScene, relist
from orbitrack.io.overrides import Overrides
from orbitrack.io.scene import Scene, open_scene
from orbitrack.models.cards import ModelCard, describe, detection_inputs
from orbitrack.ops.devices import local_device
from orbitrack.preprocess.clips import Detector
from orbitrack.tables.result import Provenance
from orbitrack.tables.store import Store


@dataclass(frozen=True)
class RunConfig:
    """What all the tasks of a run have in common."""

    out: str
    model: str
    card: ModelCard
    tracker: str
    tile: int
    chunk: int | None
    moving_only: bool = False
    lease: str | None = None
    """The file that must still exist for a scene to be published."""


class Job(NamedTuple):
    """A scene to do."""

    listed: ListedScene
    overrides: Overrides
    provenance: Provenance
    earlier_error: str = ""
    """Why it failed last time, if it did."""


class Plan(NamedTuple):
    """Open a scene, and cut it into units for this many replicas."""

    job: Job
    replicas: int


class Planned(NamedTuple):
    scene: Scene
    cache: DetectionCache
    units: list[Unit]
    undetected: list[Unit]
    core_seconds: float = 0


class Detect(NamedTuple):
    """Run the model over a unit, and cache its detections."""

    scene: Scene
    cache: DetectionCache
    unit: Unit

    @property
    def frames(self) -> float:
        """The work, in whole frames of the scene."""
        return self.unit.pixels / (self.scene.width * self.scene.height)


class GpuUse(NamedTuple):
    """When a task had a GPU, in seconds since 1970 by its own machine's clock."""

    gpu: str
    start: float
    end: float


class Counted(NamedTuple):
    detections: int
    gpu_use: GpuUse | None = None
    core_seconds: float = 0


class Finish(NamedTuple):
    """Associate a scene's detections, and publish its tables."""

    job: Job
    planned: Planned
    content_hash: str | None = None
    """If the driver has had time to work it out."""


class Finished(NamedTuple):
    tracks: int
    quality: str = "good"
    notes: str = ""
    core_seconds: float = 0


Task = Plan | Detect | Finish
Outcome = Planned | Counted | Finished | TaskError


class Worker:
    """Owns one copy of the model, in a worker process, a Ray actor or the caller's own process."""

    def __init__(self, config: RunConfig, device: str, threads: int = 1) -> None:
        self._config = config
        self._wanted_device = device
        self._threads = threads

    def perform(self, task: Task, report: Callable[[float], None] | None = None) -> Outcome:
        """Perform a task, which is always safe to repeat. Errors are returned, not raised.

        `report` is called with the share of a detection task that is done, after each block of frames.
        """
        began = time.process_time()
        outcome: Outcome
        try:
            match task:
                case Plan():
                    outcome = self._plan(task)
                case Detect():
                    outcome = self._count(task, report)
                case Finish():
                    outcome = self._finish(task)
        except Exception as error:
            outcome = TaskError.of(error)
        return outcome._replace(core_seconds=time.process_time() - began)

    def _plan(self, task: Plan) -> Planned:
        listed = task.job.listed
        scene = open_scene(listed, task.job.overrides)
        card = self._config.card
        key = DetectionCache.key_for(
            listed.fingerprint, card.digest, detection_inputs(card, scene.sampling, self._config.tile)
        )
        cache = DetectionCache(self._config.out, listed.id, key)
        cached = set(cache.units())
        units = cut(scene, self._config.chunk or default_chunk(scene, task.replicas), cached)
        return Planned(scene, cache, units, [unit for unit in units if unit not in cached])

    def _count(self, task: Detect, report: Callable[[float], None] | None) -> Counted:
        device, began = self._model[1], time.time()
        detections = len(self._detect(task, report).observation.detections)
        gpu = f"{socket.gethostname()} {os.environ.get('CUDA_VISIBLE_DEVICES', '')}"
        return Counted(detections, GpuUse(gpu, began, time.time()) if device.startswith("cuda") else None)

    def _detect(self, task: Detect, report: Callable[[float], None] | None = None) -> Detected:
        detector, device = self._model
        detected = stages.detect(
            task.scene, task.unit, detector, tile=self._config.tile, device=device, report=report
        )
        task.cache.save(task.unit, detected)
        return detected

    def _finish(self, task: Finish) -> Finished:
        scene, cache, units, *_ = task.planned

        def detected(unit: Unit) -> Detected:
            return cache.load(unit) or self._detect(Detect(scene, cache, unit))

        provenance = task.job.provenance
        hashed = provenance.content_hash or task.content_hash or content_hash(task.job.listed)
        provenance = replace(provenance, content_hash=hashed)
        config = self._config
        result = stages.finalise(
            scene, units, detected, config.card, config.tracker, provenance, config.moving_only
        )

        now = relist(task.job.listed)
        if now is None or now.fingerprint != task.job.listed.fingerprint:
            cache.clear()  # They may mix old pixels with new.
            raise SceneChangedError(
                "its files changed while it was being read; the next run will take it again"
            )
        cache.clear(keep=units)
        Store(config.out, config.lease).publish(result)
        quality, notes = (result.scenes[name][0].as_py() for name in ("quality", "notes"))
        return Finished(result.tracks.num_rows, quality, notes or "")

    @cached_property
    def _model(self) -> tuple[Detector, str]:
        """Loaded on first use, since a run may find all its detections cached."""
        try:
            from orbitrack.models.registry import load_detector

            device = local_device(self._wanted_device)
            detector = load_detector(self._config.model, device, self._threads)
            digest = describe(self._config.model).digest
        except Exception as error:
            raise RunError(f"A replica can't load the model. {TaskError.of(error).reason}") from error
        if digest != self._config.card.digest:
            raise RunError("A replica finds other weights than those that the run began with.")
        return detector, device
