"""Measures that damage of any kind raises, and how far they lie beyond those of video that tracks well.

No symptom needs to know the damage, and the model of them is fitted to undamaged video alone. That is what
lets it mark kinds of damage that nobody foresaw.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter

from orbitrack.ops.affine import lengths, transform
from orbitrack.ops.assignment import near_pairs
from orbitrack.ops.spool import batches, track_batches
from orbitrack.preprocess.config import BASELINES, Baseline
from orbitrack.preprocess.config import QUALITY as CONFIG
from orbitrack.types import ASSUMED_GSD, CameraMotion, Detections, Floats, Sampling, Tracks

OF_THE_IMAGE = "noise", "blur", "haze"
"""The symptoms that are columns of `CameraMotion`. The others are of the tracks."""
_SAMPLED_FRAMES, _SAMPLED_ROWS, _SAMPLED_SCORES = 12, 1000, 20_000


class Symptoms(NamedTuple):
    values: dict[str, float]
    """By their names in `BASELINES`. Those that the scene can't show are left out."""
    crowding: float
    """The share of the tracked objects that have another close by."""
    doubling: float
    """The share of them that are one of a pair, where all the pairs have the same offset."""

    def excesses(self, baselines: Mapping[str, Baseline] = BASELINES) -> dict[str, float]:
        """The standard deviations by which each value exceeds what is usual in such traffic, or 0."""
        return {name: baselines[name].excess(value, self.crowding) for name, value in self.values.items()}

    def distance(self, baselines: Mapping[str, Baseline] = BASELINES) -> float:
        """The Euclidean norm of the excesses, so that several mild symptoms count as a strong one."""
        excesses = self.excesses(baselines)
        if excesses.keys() == baselines.keys():
            excesses |= {name: min(excesses[name], CONFIG.max_image_excess) for name in OF_THE_IMAGE}
        return math.hypot(*excesses.values())


def measure_symptoms(
    camera: CameraMotion,
    tracks: Tracks,
    labels: Sequence[str],
    sampling: Sampling,
    *,
    extent: tuple[int, int],
    detections: Detections | None,
    usual_scores: bool,
) -> Symptoms:
    """The arguments are those of `quality.assess`."""
    values = {name: known_mean(getattr(camera, name)) for name in OF_THE_IMAGE}
    if not len(tracks) or len(camera) < CONFIG.min_frames:
        return Symptoms(values, 0, 0)
    gsd = sampling.gsd or known_mean(camera.estimated_gsd) or ASSUMED_GSD
    if detections is not None:
        sparse = CONFIG.sparse_traffic * extent[0] * extent[1] * gsd**2 / 1e6
        values["unlinked"] = _unlinked(tracks, detections, len(camera), sparse)
        values["broken"] = _inner_ends(tracks, len(camera), extent) / (len(tracks) + sparse * len(camera))
    if usual_scores and (score := _clear_score(tracks, labels)):
        values["faint"] = 1 - score
    return Symptoms(values, *_neighbours(tracks, camera, gsd))


def known_mean(column: Floats | None) -> float:
    """The mean of the values that are known. 0 if none is."""
    known = np.empty(0) if column is None else column[np.isfinite(column)]
    return float(known.mean()) if len(known) else 0.0


def _unlinked(tracks: Tracks, detections: Detections, frame_count: int, sparse: float) -> float:
    """Boxes that join no track, for each that does. A box counts as the square of its score, on any scale."""
    # With no frames on one side to compare with, a motion detector finds much clutter even in clean video.
    rim = min(CONFIG.rim_frames, frame_count // 3)

    def weights(part: Tracks | Detections) -> Floats:
        return np.where((part.frame >= rim) & (part.frame < frame_count - rim), part.score.clip(0) ** 2, 0)

    linked, rows = np.sum([(each.sum(), (each > 0).sum()) for each in map(weights, batches(tracks))], axis=0)
    found = sum((weights(p) * (p.tracklet is None or p.tracklet == 0)).sum() for p in batches(detections))
    return float(max(found / linked - 1, 0) * rows / (rows + sparse * (frame_count - 2 * rim))) if rows else 0


def _inner_ends(tracks: Tracks, frame_count: int, extent: tuple[int, int]) -> int:
    """How many of the tracks' ends are at neither the edge of the view nor an end of the scene."""
    count = 0
    for part in track_batches(tracks):
        firsts = np.flatnonzero(np.diff(part.track_id, prepend=-1))
        ends = part[np.r_[firsts, firsts - 1]]
        inset = np.minimum(ends.centre, np.subtract(extent, ends.centre)).min(1) - ends.size.max(1) / 2
        count += int(((inset > 14) & (ends.frame > 2) & (ends.frame < frame_count - 3)).sum())
    return count


def _clear_score(tracks: Tracks, labels: Sequence[str]) -> float | None:
    """The score that a quarter of the vehicles' boxes reach. Damage makes even the plainest look odd."""
    step, parts = 1 + len(tracks) // _SAMPLED_SCORES, []
    for part in (batch[::step] for batch in batches(tracks)):
        parts.append(
            np.where(np.equal(labels, "vehicle")[part.label], part.score, np.nan)[~part.interpolated]
        )
    seen = np.concatenate(parts)
    scores = seen[np.isfinite(seen)]
    # A stray vehicle or two beside the ships of a harbour say little.
    return float(np.quantile(scores, 0.75)) if len(scores) > 0.75 * len(seen) else None


def _neighbours(tracks: Tracks, camera: CameraMotion, gsd: float) -> tuple[float, float]:
    """The crowding and the doubling, from a few frames."""
    count = int(np.clip(_SAMPLED_ROWS * len(camera) // len(tracks), 1, _SAMPLED_FRAMES))
    is_sampled = np.zeros(len(camera), bool)
    is_sampled[((np.arange(count) + 0.5) * len(camera) / count).astype(int)] = True
    parts = []
    for part in track_batches(tracks):
        rows = np.flatnonzero(is_sampled[part.frame[1:]] & (np.diff(part.track_id) == 0)) + 1
        parts.append((part[rows], part.centre[rows - 1]))
    sample, before = Tracks.join([rows for rows, _ in parts]), np.concatenate([at for _, at in parts])
    if not len(sample):
        return 0, 0
    velocity = transform(camera.to_previous[sample.frame], sample.centre) - before
    reach, step = CONFIG.twin_reach_m, 1 + len(sample) // (2 * _SAMPLED_ROWS)
    places = np.c_[sample.centre * gsd, sample.frame * 2.0 * reach]
    one, other = near_pairs(places[::step], reach, places)
    one, origins = one * step, len(places[::step])
    offset, speed = places[other, :2] - places[one, :2], lengths(velocity[one])
    crowded = np.unique(one[(one != other) & (lengths(offset) < CONFIG.crowded_m)])

    # Vehicles in one lane keep their distances too, so a twin must lie to one side.
    is_aside = np.abs(offset[:, 0] * velocity[one, 1] - offset[:, 1] * velocity[one, 0]) > 2 * speed
    is_twin = is_aside & (lengths(velocity[other] - velocity[one]) < 0.1 + 0.12 * speed)
    cells = (offset[is_twin] + reach).astype(int)
    votes = np.zeros((2 * reach + 1,) * 2)
    np.add.at(votes, tuple(cells.T), 1)
    commonest = np.unravel_index(uniform_filter(votes, 3).argmax(), votes.shape)
    twins = sample.track_id[one[is_twin]][(np.abs(cells - commonest) <= 1).all(1)]
    return len(crowded) / origins, 2 * len(twins) / origins if len(np.unique(twins)) >= 3 else 0
