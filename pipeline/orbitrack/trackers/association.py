"""The trackers' entry points, which turn the detections of a scene into its tracks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from orbitrack.errors import SceneError, UsageError
from orbitrack.ops.spool import batches, spooled, track_batches
from orbitrack.trackers.config import TrackerConfig
from orbitrack.trackers.foam import are_foam
from orbitrack.trackers.table import count_by_frame
from orbitrack.types import (
    TRACKERS,
    CameraMotion,
    Detections,
    Flags,
    Floats,
    Integers,
    Observation,
    Sampling,
    Tracks,
    Window,
)

MAX_PER_FRAME = 200_000
MAX_PER_SCENE = 100_000_000
MAX_FRAMES = 1_000_000
_HIGH_SCORE, _MAX_LIFT = 0.8, 0.25
_FILLED_SECONDS = 0.5


def check_limits(frame: Integers) -> None:
    """Refuse more detections than can be associated, given the frame of each."""
    if len(frame) > MAX_PER_SCENE:
        raise SceneError(
            f"{len(frame):,} detections are more than the {MAX_PER_SCENE:,} allowed in a scene: split it"
        )
    counts = count_by_frame(frame, int(frame.max(initial=0)) + 1)
    if counts.max() > MAX_PER_FRAME:
        raise SceneError(
            f"frame {counts.argmax()} (counting from 0) has {counts.max():,} detections, more than the "
            f"{MAX_PER_FRAME:,} allowed: crop the scene, or check that the detector suits it"
        )


def associate(
    observation: Observation,
    *,
    tracker: str = "link",
    sampling: Sampling = Sampling(),  # noqa: B008 (frozen)
    sees_resting: bool = False,
    own_scores: bool = False,
    labels: Sequence[str] = (),
    moving_only: bool = False,
    ticks: Floats | Integers | None = None,
    extent: tuple[int, int] | None = None,
    config: TrackerConfig = TrackerConfig(),  # noqa: B008 (frozen)
) -> Tracks:
    """Join a whole scene's detections into tracks.

    Args:
        observation: The detections, in any order, and the camera's motion.
        tracker: One of `TRACKERS`.
        sampling: The frame rate and ground sample distance, where they are known.
        sees_resting: Whether the detector finds objects at rest. If not, a static track is taken for a glint.
        own_scores: Whether the scores are on a scale of the detector's own, which must be worked out.
        labels: The names of the detections' labels. With them, whitecaps are not reported as ships.
        moving_only: Whether to leave out objects that are at rest throughout.
        ticks: Each frame's time in nominal frame intervals, for a scene with missing frames.
        extent: The frame's width and height. With it, a vehicle that a motion detector loses at a stop
            is held there, which is not safe where the track may have ended at the frame's edge.
        config: The thresholds.

    Returns:
        Tracks in each frame's own pixels, with a row for every frame from a track's first to its last, and
        with `body`, `confidence` and `moving`. No track crosses a cut. The columns of a scene that is larger
        than one window are mapped from temporary files.

    Raises:
        UsageError: The tracker is unknown.
        SceneError: There are more detections than `check_limits` allows.
    """
    # These load Numba, which a driver that only plans work should not wait for.
    from orbitrack.trackers import craft, windows

    if tracker not in TRACKERS:
        raise UsageError(f"unknown tracker {tracker!r}: use one of {', '.join(TRACKERS)}")
    found, camera = observation.detections, observation.camera
    check_limits(found.frame)
    if camera.estimated_gsd is not None:
        sampling = replace(sampling, gsd=float(np.nanmedian(camera.estimated_gsd)))
    times = np.arange(len(camera), dtype=float) if ticks is None else np.asarray(ticks, dtype=float)
    scene = windows.WindowedScene(observation, times, extent, config.windows)
    score_scale = _score_scale(scene.sample().score) if own_scores else (0.0, 1.0)
    tracks = scene.track(tracker, sampling, config, sees_resting and not moving_only, score_scale)
    if "ship" in labels and extent and not (sees_resting or own_scores):
        seconds, ship = times / (sampling.fps or config.motion.default_fps), labels.index("ship")
        tracks = spooled(_without(tracks, lambda part: are_foam(part, ship, seconds, Window(0, 0, *extent))))
    # An appearance model has already followed the boxes of ships and aircraft from frame to frame.
    followed = [part[part.tracklet > 0] for part in batches(found) if part.tracklet is not None]
    if not any(map(len, followed)):
        return tracks
    found, rules = Detections.join(followed), craft.CraftConfig()
    frame = Window(0, 0, *(extent or np.ceil((found.centre + found.size).max(axis=0)).astype(int)))
    tracks = craft.merged(
        tracks, craft.track_craft(found, camera, times, frame, sampling.gsd, rules), camera, rules
    )
    if moving_only and tracks.moving is not None:
        return spooled(_without(tracks, lambda part: ~np.asarray(part.moving)))
    return tracks


def _without(tracks: Tracks, are_dropped: Callable[[Tracks], Flags]) -> Iterator[Tracks]:
    """Batches of the other tracks, numbered afresh."""
    count = 0
    for part in track_batches(tracks):
        kept = part[~are_dropped(part)]
        is_first = np.diff(kept.track_id, prepend=0) > 0
        yield replace(kept, track_id=count + np.cumsum(is_first, dtype=np.int32))
        count += int(is_first.sum())


def track_boxes(boxes: Detections, *, tracker: str, sampling: Sampling, sees_resting: bool) -> Tracks:
    """Track an unknown detector's boxes from a still camera, keeping their frame numbers and score scale.

    A brief miss is filled in. Over a longer one the object keeps its id but has no box, as a hidden object
    has none in MOT labels.
    """
    first, last = (int(boxes.frame.min()), int(boxes.frame.max())) if len(boxes) else (0, 0)
    if last - first >= MAX_FRAMES:
        raise UsageError(
            f"frames {first + 1} to {last + 1} are more than the {MAX_FRAMES:,} allowed in a scene"
        )
    zero, unit = _score_scale(boxes.score)
    normalised = replace(boxes, frame=boxes.frame - first, score=(boxes.score - zero) / unit)
    observation = Observation(normalised, CameraMotion.still(last - first + 1))
    tracks = associate(observation, tracker=tracker, sampling=sampling, sees_resting=sees_resting)
    gap = np.cumsum(~tracks.interpolated)
    gap_length = (np.bincount(gap)[gap] - 1) * tracks.interpolated
    tracks = tracks[gap_length <= max(2, _FILLED_SECONDS * (sampling.fps or 10))]
    score = np.where(tracks.interpolated, boxes.score.min(initial=0), tracks.score * unit + zero)
    return replace(tracks, frame=tracks.frame + first, score=score)


def _score_scale(scores: Floats) -> tuple[float, float]:
    """The `zero` and `unit` for which (score - zero) / unit has its 95th percentile at `_HIGH_SCORE`."""
    if not len(scores):
        return 0.0, 1.0
    lowest = min(float(scores.min()), 0.0)
    median, high = np.quantile(scores, [0.5, 0.95]) - lowest
    if not high:  # A placeholder, such as -1 throughout.
        return lowest - _HIGH_SCORE, 1.0
    # Where low scores are few, the detector has already dropped its noise, so the low ones are lifted.
    lift = np.interp(median / high, [0.4, 0.6], [0, _MAX_LIFT])
    unit = float(high / (_HIGH_SCORE - lift))
    return float(lowest - lift * unit), unit
