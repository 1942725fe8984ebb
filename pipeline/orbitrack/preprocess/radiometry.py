"""Brightness: how well a frame shows the ground, where cloud hides it, and how to even out exposure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from orbitrack.ops.affine import transform
from orbitrack.preprocess.config import CLOUD
from orbitrack.preprocess.masks import PreparedFrame
from orbitrack.preprocess.patches import sample
from orbitrack.preprocess.regions import Regions
from orbitrack.types import Flags, Floats

CELLS = 32
"""Along each side of a survey's grid."""


class Exposure(NamedTuple):
    """`gain * pixel + bias` is on the clip's scale of 1 to 255."""

    gain: float
    bias: float


@dataclass(frozen=True)
class Survey:
    """A quick look at a frame, from 16 samples in each cell of a grid. Each array is (CELLS, CELLS)."""

    data: Floats
    """The share of each cell that holds data."""
    level: Floats
    contrast: Floats
    """The mean distance of a sample from the mean of its neighbours."""
    detail: Floats
    """(4 * CELLS, 4 * CELLS): each sample less the mean of its neighbours."""
    whiteout: Flags | None
    """The cells in a wide area of one bright value, even if an overlay crosses it. None if there are none."""
    is_blank: bool
    saturated: float
    """The share of the samples that are at either end of a byte's range."""

    @classmethod
    def of(cls, frame: PreparedFrame) -> Self:
        def samples(image: NDArray[Any]) -> NDArray[Any]:
            return cv2.resize(image, (4 * CELLS,) * 2, interpolation=cv2.INTER_NEAREST_EXACT).astype(
                np.float32
            )

        values = samples(frame.pixels)
        detail = values - cv2.blur(values, (3, 3))
        if frame.valid is None:
            data, level = np.ones((CELLS, CELLS), np.float32), _cell_means(values)
        else:
            valid = samples(frame.valid) / 255
            data = _cell_means(valid)
            level = _cell_means(values * valid) / np.maximum(data, 1e-6)
            detail *= cv2.erode(valid, np.ones((3, 3), np.uint8))
        contrast = _cell_means(np.abs(detail))
        whiteout = _whiteout(values, frame.pixels.shape) if frame.pixels.dtype == np.uint8 else None
        # The samples may have missed the only ship on a flat sea.
        is_flat = contrast.max() <= 1e-6 * np.abs(level).max()
        is_blank = bool(is_flat and np.ptp(cv2.minMaxLoc(frame.pixels, frame.valid)[:2]) == 0)
        few = values[::4, ::4]
        is_clipped = (few > 250) | ((few == 0) & (data == 1))
        saturated = np.count_nonzero(is_clipped) / few.size if frame.pixels.dtype == np.uint8 else 0.0
        return cls(data, level, contrast, detail, whiteout, is_blank, saturated)

    def _correlations(self, other: "Survey") -> Floats:
        squares = _cell_means(self.detail**2) * _cell_means(other.detail**2)
        return np.asarray(_cell_means(self.detail * other.detail) / np.sqrt(squares + 1e-30))

    def resembles(self, other: "Survey", neighbour: "Survey | None") -> bool:
        """Whether two frames of a still camera show the same ground, and not only the same overlay.

        They don't if many cells differ although both have texture there, like that of the cells that agree.
        A `neighbour` of this frame excuses the cells that it differs in too, as those hold noise or waves.
        """
        correlations = self._correlations(other)
        if not (agree := correlations > 0.6).any():
            return False
        is_textured = np.minimum(self.contrast, other.contrast) > 0.2 * np.median(self.contrast[agree])
        differ = (correlations < 0.25) & is_textured
        if (
            neighbour is not None
            and (steady := self._correlations(neighbour) > 0.6).sum() > 0.5 * agree.sum()
        ):
            differ &= steady
        return bool(differ.sum() < 0.3 * agree.sum())

    def is_near(self, other: "Survey") -> bool:
        """Whether the view as a whole has changed little."""
        return bool((self.level - other.level).std() < 0.5 * max(self.level.std(), other.level.std()))


def _cell_means(samples: NDArray[Any]) -> NDArray[Any]:
    return cv2.resize(samples, (CELLS, CELLS), interpolation=cv2.INTER_AREA)


def _whiteout(samples: NDArray[Any], shape: tuple[int, ...]) -> Flags | None:
    """The cells around which, within 32 pixels, most samples have the frame's usual bright value."""
    bright = samples[::4, ::4][samples[::4, ::4] > CLOUD.whiteout]
    if len(bright) < 0.15 * CELLS**2:
        return None
    white = _cell_means((np.abs(samples - np.median(bright)) < 5).astype(np.float32))
    rows, columns = (2 * max(1, round(32 * CELLS / side)) + 1 for side in shape)
    # White shows between letters, but not within a gap in the cloud.
    gaps = cv2.morphologyEx(
        (white == 0).view(np.uint8), cv2.MORPH_OPEN, np.ones((max(rows // 3, 3),) * 2, np.uint8)
    )
    whiteout: Flags = (cv2.blur(white, (columns, rows)) > 0.45) & (gaps == 0)
    return whiteout if whiteout.mean() > 0.15 else None


def byte_scale(key: PreparedFrame, ground: tuple[float, float] | None) -> Exposure:
    """The exposure that fits a keyframe into a byte, with room for objects brighter than the ground.

    `ground` is the range of the ground's own values, if it is known. Cloud, glints and fill far outside it
    saturate, and don't flatten the rest.
    """
    every = (slice(None, None, max(1, min(key.pixels.shape) // 128)),) * 2
    values = key.pixels[every] if key.valid is None else key.pixels[every][key.valid[every] > 0]
    if key.pixels.dtype == np.uint8 or not values.size:
        return Exposure(1.0, 0.0)
    lower, middle, upper = np.percentile(values, [10, 50, 75])
    darkest, brightest = ground or (lower, upper + 4 * abs(middle))
    slack = 0.25 * (brightest - darkest)
    usual = values[(values >= darkest - slack) & (values <= brightest + slack)]
    low, high = np.percentile(usual, [0.1, 99.9]) if usual.size else (darkest, brightest)
    # Calm water spans almost no range, but a ship on it is as bright again.
    gain = 215 / float(max(high - low, min(abs(middle), 8 * (high - low)), 1e-20))
    return Exposure(gain, 15 - float(low) * gain)


def find_cloud(
    surveys: Sequence[Survey], on_ground: Sequence[Survey], scale: Exposure, size_m: tuple[float, float]
) -> Flags:
    """(F, CELLS, CELLS): the cells that opaque cloud or glare hides.

    They are much brighter and flatter than the ground that `on_ground` shows, over an area wider than any
    ship or most roofs. `size_m` is the frame's width and height.
    """
    level = scale.gain * np.array([survey.level for survey in surveys]) + scale.bias
    contrast = scale.gain * np.array([survey.contrast for survey in surveys])
    ground_level, ground_contrast = CLOUD.usual_ground
    if on_ground:
        levels, contrasts = np.array([(survey.level, survey.contrast) for survey in on_ground]).swapaxes(0, 1)
        strongest = np.quantile(contrasts, 0.98)
        ground_level = scale.gain * np.quantile(levels[contrasts >= strongest / 2], 0.3) + scale.bias
        ground_contrast = scale.gain * strongest
    bright = level > max(ground_level + CLOUD.opacity * (CLOUD.white - ground_level), ground_level + 25)
    cloud: Flags = bright & (contrast < CLOUD.contrast * ground_contrast)
    columns, rows = (
        2 * int(min(CELLS * CLOUD.narrowest_m / side, CELLS / 3) / 2 + 0.5) + 1 for side in size_m
    )
    core = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (columns, rows))
    for frame in np.flatnonzero(cloud.any((1, 2))):
        rimmed = cv2.dilate(cloud[frame].view(np.uint8), np.ones((3, 3), np.uint8)) & bright[frame]
        found = cv2.morphologyEx(rimmed, cv2.MORPH_OPEN, core)
        # A cloud's rim and wisps are bright, but neither flat nor wide.
        cloud[frame] = bright[frame] & (cv2.dilate(found, np.ones((rows, columns), np.uint8)) > 0)
    for hidden, survey in zip(cloud, surveys, strict=True):
        if survey.whiteout is not None and survey.whiteout.mean() > 0.93:
            hidden |= survey.whiteout
    return cloud


def meter(
    frames: Mapping[int, PreparedFrame], to_frames: Mapping[int, Floats], key: int, regions: Regions
) -> Floats:
    """(F, CELLS, CELLS): each frame's values on a grid that is fixed to the ground. NaN without data."""
    height, width = frames[key].pixels.shape
    along = (np.arange(CELLS) + 0.5) / CELLS
    grid = np.stack(np.meshgrid(along * width, along * height), -1).reshape(-1, 2)
    origins = regions.origins(grid)
    readings = np.empty((len(to_frames), CELLS * CELLS), np.float32)
    for reading, (number, to_frame) in zip(readings, to_frames.items(), strict=True):
        frame, points = frames[number], (transform(to_frame, grid + origins) - origins)[None]
        reading[:] = sample(frame.pixels, points)
        x, y = points[0].T
        reading[(np.minimum(x, y) < 0) | (x > width) | (y > height)] = np.nan
        if frame.valid is not None:
            reading[sample(frame.valid, points)[0] < 255] = np.nan
    return readings.reshape(-1, CELLS, CELLS)


def match_exposures(readings: Floats, key: int) -> tuple[Floats, Floats]:
    """The gain and bias that give each row of `readings` the mean and spread of row `key`.

    They are fitted again without the points that changed most, which traffic or cloud may cover. A frame that
    shares too few points with the keyframe takes the exposure of the nearest that doesn't.
    """
    values = readings.reshape(len(readings), -1).astype(float)
    shared = np.isfinite(values + values[key])
    own, wanted = np.where(shared, values, 0), np.where(shared, values[key], 0)

    def fit(used: Flags, damping: Floats | float) -> tuple[Floats, Floats]:
        count = np.maximum(used.sum(1), 1)
        means = [(side * used).sum(1) / count for side in (wanted, own)]
        spreads = [
            (((side - mean[:, None]) * used) ** 2).sum(1) + damping + 1e-20
            for side, mean in zip((wanted, own), means, strict=True)
        ]
        gain = np.sqrt(spreads[0] / spreads[1])
        return gain, means[0] - gain * means[1]

    def changes_under(gain: Floats, bias: Floats) -> tuple[Floats, Floats]:
        """How far each point then lies from the keyframe's, and the lower quartile of that in each frame."""
        changes = np.where(shared, np.abs(wanted - gain[:, None] * own - bias[:, None]), np.inf)
        return changes, np.sort(changes, axis=1)[np.arange(len(changes)), shared.sum(1) // 4]

    # Under cloud, no change of exposure at all is a better start than the fit to every point.
    fitted, unchanged = changes_under(*fit(shared, 0)), changes_under(np.ones(len(own)), np.zeros(len(own)))
    changes = np.where((fitted[1] < 2 * unchanged[1])[:, None], fitted[0], unchanged[0])
    steady = shared & (
        changes <= 5 * np.minimum(fitted[1], 2 * unchanged[1])[:, None] + 1e-3 * np.abs(wanted).mean()
    )
    # On featureless water both spreads are noise, and adding more keeps the gain near 1.
    gain, bias = fit(steady, 9 * (np.where(steady, changes, 0) ** 2).sum(1))
    known = np.union1d(np.flatnonzero(shared.sum(1) >= 16), key)
    source = known[np.abs(known - np.arange(len(values))[:, None]).argmin(1)]
    return gain[source], bias[source]


def measure_change(readings: Floats, key: int) -> tuple[Floats, Floats]:
    """Each frame's noise, and the share of its view under moving haze, from readings of even exposure.

    The noise is the change from the frame before that a tenth of the readings exceed. A median would miss
    what disturbs only the edges, as turbulence and a codec do. Haze is a change from the keyframe that
    neighbouring readings share.
    """
    steps = np.sort(np.abs(np.diff(readings, axis=0)).reshape(-1, CELLS * CELLS), axis=1)
    noise = steps[np.arange(len(steps)), np.isfinite(steps).sum(1) * 9 // 10]
    changes = np.nan_to_num(readings - readings[key]).astype(np.float32)
    shared = np.abs(cv2.medianBlur(changes.reshape(-1, CELLS), 5)).reshape(len(readings), -1)
    return np.r_[np.nan, noise], (shared > CLOUD.haze).mean(1)
