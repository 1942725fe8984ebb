"""The two halves of a scene's work, shared by the run over an archive and by `orbitrack.track`."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from orbitrack.engine.cache import Detected
from orbitrack.engine.units import Unit, join
from orbitrack.io.scene import Scene
from orbitrack.models.cards import ModelCard
from orbitrack.preprocess.clips import Detector
from orbitrack.preprocess.reconnect import reconnect
from orbitrack.tables.result import Provenance, Result
from orbitrack.types import Observation


def detect(
    scene: Scene,
    unit: Unit,
    detector: Detector,
    *,
    tile: int,
    device: str,
    report: Callable[[float], None] | None = None,
) -> Detected:
    """Detect the objects in a unit, and measure the camera's motion. `report` is told the share done."""
    # Here and below: a run with nothing to do should not wait for torch and Numba to load.
    from orbitrack.models.inference import observe
    from orbitrack.trackers.association import check_limits

    def on_block(frames: range) -> None:
        if report:
            report(min((frames.stop - unit.start) / len(unit.frames), 1))

    began = time.perf_counter()
    seen = observe(
        scene,
        detector,
        unit.frames,
        unit.window,
        tile=tile,
        sampling=scene.sampling,
        device=device,
        on_block=on_block,
    )
    check_limits(seen.detections.frame)
    return Detected(seen, time.perf_counter() - began)


def finalise(
    scene: Scene,
    units: Iterable[Unit],
    detected: Callable[[Unit], Detected],
    model: ModelCard,
    tracker: str,
    provenance: Provenance,
    moving_only: bool = False,
) -> Result:
    """Link all of a scene's detections into tracks, and place them on the ground.

    `detected` is asked once for each unit, so that only one need be in memory.
    """
    from orbitrack.tables.build import build_result
    from orbitrack.trackers.association import associate

    seconds = []

    def observed(unit: Unit) -> Observation:
        part = detected(unit)
        seconds.append(part.seconds)
        return part.observation

    seen, began = join(units, observed), time.perf_counter()
    seen = replace(seen, camera=reconnect(scene, seen.camera, scene.sampling))
    tracks = associate(
        seen,
        tracker=tracker,
        sampling=scene.sampling,
        sees_resting=model.sees_resting,
        ticks=scene.timeline.ticks,
        own_scores=model.own_scores,
        labels=model.labels,
        moving_only=moving_only,
        extent=(scene.width, scene.height),
    )
    return build_result(
        scene,
        seen.camera,
        tracks,
        model.labels,
        replace(provenance, timings={"detect": sum(seconds), "link": time.perf_counter() - began}),
        moving_only=moving_only or not model.resting_labels,
        resting_labels=model.resting_labels,
        detections=seen.detections,
        usual_scores=model.name == "jdt" and not model.own_scores,
    )
