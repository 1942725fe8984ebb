"""`TemporalWindows` for inference on a CPU: the same mask and features, in one pass over the frames.

Torch takes forty passes, which suits a GPU and training. A test holds the two equal.
"""

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from orbitrack.models.jdt.motion import (
    CONTEXT,
    DIM,
    END_SHARE,
    FEATURES,
    IMAGES,
    MAJORITY_SHARE,
    MAX_SLACK,
    WINDOW,
    PyramidLevel,
    Sites,
    dilated,
    in_majority,
)
from orbitrack.preprocess.background import NOISE_FLOOR, Background
from orbitrack.preprocess.clips import Clip

Bytes = NDArray[np.uint8]
_ABSENT = -1


class FusedWindows:
    """It reads the clip's images where they lie, by a table of each window's rows."""

    def __init__(self, clip: Clip, level: PyramidLevel) -> None:
        rows = {number: row for row, number in enumerate(clip.numbers)}
        sampled, windows = level.frames_read(clip.frames, clip.frames, clip.frame_count)
        self._images = np.ascontiguousarray(clip.images.numpy())
        background = Background.of(torch.from_numpy(self._images[[rows[number] for number in sampled]]))
        self._rows = np.array([[rows.get(number, _ABSENT) for number in window] for window in windows])
        self._median, self._iqr = background.median.numpy(), background.iqr.numpy()
        self._noise, self._brightness = background.noise.numpy(), background.brightness.numpy()

    def motion_mask(self, level: PyramidLevel) -> Tensor:
        ground, threshold = (self._median, self._iqr, self._noise), MAJORITY_SHARE * level.gate_threshold
        changed = _changed(self._images, self._rows, *ground, threshold, level.shrink == 1)
        return dilated(in_majority(torch.from_numpy(changed)), level.gate_radius)

    def features(self, sites: Sites) -> Tensor:
        ground = self._median, self._iqr, self._noise, self._brightness
        places = (each.contiguous().numpy() for each in (sites.window, sites.y, sites.x))
        return torch.from_numpy(_features(self._images, self._rows, *ground, *places))


@njit(cache=True, nogil=True)
def _pair_mean(one: Bytes, other: Bytes, median: Bytes, out: Bytes) -> None:
    for x in range(len(out)):
        first, second, ground = one[x], other[x], median[x]
        out[x] = ((first if first else ground) >> 1) + ((second if second else ground) >> 1)


@njit(cache=True, nogil=True)
def _past_end(beside: Bytes, past: Bytes, outer: Bytes, inner: Bytes) -> None:
    """Where the frame `beside` the window has no data, the window's `inner` pair stands in for the others."""
    for x in range(len(past)):
        is_known, beyond, own, spare = beside[x] > 0, past[x], outer[x], inner[x]
        past[x], outer[x] = beyond if is_known else spare, own if is_known else spare


@njit(cache=True, nogil=True)
def _at_end(earlier: Bytes, later: Bytes, before: Bytes, after: Bytes, out: Bytes) -> None:
    """The pair on the side where the frame beside the window has no data. Elsewhere 255, which no pair is."""
    for x in range(len(out)):
        first, last, has_later = before[x], after[x], later[x] > 0
        out[x] = (np.uint8(255) if has_later else last) if earlier[x] else first


@njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})
def _limits(
    noise: NDArray[np.float32], iqr: Bytes, median: Bytes, factor: np.float32, out: NDArray[np.float32]
) -> None:
    """The change that each pixel must exceed. None does where the median has no data."""
    for x in range(len(out)):
        usual = np.float32(2) * noise[x] + min(np.float32(iqr[x]), np.float32(3) * noise[x])
        slack = min(np.float32(median[x]) * np.float32(1 / DIM) - np.float32(1), np.float32(MAX_SLACK))
        out[x] = max(usual * factor + slack, np.float32(1) if median[x] else np.float32(256))


@njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})
def _exceeds(
    top: Bytes,
    bottom: Bytes,
    median: Bytes,
    before: Bytes,
    after: Bytes,
    end: Bytes,
    limits: NDArray[np.float32],
    out: NDArray[np.bool_],
) -> None:
    for x in range(len(out)):
        level, first, last = (
            np.float32(median[x]) - np.float32(0.5),
            np.float32(before[x]),
            np.float32(after[x]),
        )
        share = np.float32(END_SHARE) if end[x] < 255 else np.float32(0)
        at_end = (np.float32(end[x]) - level) * share + level
        low, high = min(min(level, at_end), max(first, last)), max(max(level, at_end), min(first, last))
        out[x] = max(np.float32(top[x]) - high, low - np.float32(bottom[x])) > limits[x]


@njit(cache=True, nogil=True)
def _noise_bound(one: Bytes, two: Bytes, three: Bytes, out: NDArray[np.float32]) -> None:
    """For a band of eight rows."""
    ranges = np.zeros(len(out), np.int16)
    for y in range(8):
        for x in range(len(out)):
            ranges[x] += np.uint8(
                max(one[y, x], two[y, x], three[y, x]) - min(one[y, x], two[y, x], three[y, x])
            )
    for square in range(len(out) // 8):
        total = 0
        for x in range(8):
            total += ranges[8 * square + x]
        for x in range(8):
            out[8 * square + x] = np.float32(total / 64) + np.float32(2 * NOISE_FLOOR)


@njit(cache=True, nogil=True)
def _changed(
    images: Bytes,
    rows: NDArray[np.intp],
    median: Bytes,
    iqr: Bytes,
    noise: NDArray[np.float32],
    threshold: float,
    transient: bool,
) -> NDArray[np.bool_]:
    """See `TemporalWindows.motion_mask`. Each step is a simple loop over one row, which Numba vectorises."""
    height, width = median.shape
    assert not (transient and height % 8)
    changed, nothing = np.empty((len(rows), height, width), np.bool_), np.zeros((height, width), np.uint8)
    pairs, lines = np.empty((WINDOW - 1, width), np.uint8), np.empty((5, width), np.uint8)
    before, after, end, top, bottom = lines[0], lines[1], lines[2], lines[3], lines[4]
    before[:], after[:], end[:] = 0, 255, 255  # These widen nothing.
    bound = np.full(width, 1e9, np.float32)
    local, limits = np.empty_like(bound), np.empty_like(bound)
    for window in range(len(rows)):
        near = [nothing if row == _ABSENT else images[row] for row in rows[window, : WINDOW + 2 * CONTEXT]]
        for y in range(height):
            if transient and y % 8 == 0:
                _noise_bound(near[CONTEXT + 1][y:], near[CONTEXT + 2][y:], near[CONTEXT + 3][y:], bound)
            if y % 4 == 0:  # The noise is the same over four rows.
                for x in range(width):
                    local[x] = min(noise[y // 2, x // 2], bound[x])
            ground, flags = median[y], changed[window, y]
            for pair in range(WINDOW - 1):
                _pair_mean(near[CONTEXT + pair][y], near[CONTEXT + pair + 1][y], ground, pairs[pair])
            if transient:
                _pair_mean(near[0][y], near[1][y], ground, before)
                _pair_mean(near[-2][y], near[-1][y], ground, after)
                _past_end(near[CONTEXT - 1][y], before, pairs[0], pairs[1])
                _past_end(near[-CONTEXT][y], after, pairs[-1], pairs[-2])
                _at_end(near[CONTEXT - 1][y], near[-CONTEXT][y], before, after, end)
            top[:], bottom[:] = 0, 255
            for pair in range(WINDOW - 1):
                for x in range(width):
                    top[x], bottom[x] = max(top[x], pairs[pair, x]), min(bottom[x], pairs[pair, x])
            _limits(local, iqr[y], ground, np.float32(threshold / 3), limits)
            _exceeds(top, bottom, ground, before, after, end, limits, flags)
    return changed


@njit(cache=True, nogil=True, error_model="numpy")
def _features(
    images: Bytes,
    rows: NDArray[np.intp],
    median: Bytes,
    iqr: Bytes,
    noise: NDArray[np.float32],
    brightness: NDArray[np.float32],
    windows: NDArray[np.int64],
    ys: NDArray[np.int64],
    xs: NDArray[np.int64],
) -> NDArray[np.float32]:
    """See `TemporalWindows.features`."""
    # Two neighbouring bytes are fetched as one 16-bit value, which halves the gathering.
    sources, medians, spreads = images.view(np.uint16), median.view(np.uint16), iqr.view(np.uint16)
    gathered, repeated = np.empty(FEATURES // 2, np.uint16), np.empty(FEATURES // 2, np.uint16)
    pixels, ground = gathered.view(np.uint8), repeated.view(np.uint8)
    features = np.empty((len(windows), FEATURES), np.float32)
    for site in range(len(windows)):
        y, x, out = ys[site], xs[site], features[site]
        for line in range(2):
            middle = medians[2 * y + line, x]
            for image in range(IMAGES):
                row = rows[windows[site], image]
                gathered[2 * image + line] = 0 if row == _ABSENT else sources[row, 2 * y + line, x]
                repeated[2 * image + line] = middle
            gathered[2 * IMAGES + line], gathered[2 * IMAGES + 2 + line] = middle, spreads[2 * y + line, x]
        for index in range(4 * IMAGES):
            is_known = (pixels[index] > 0) & (ground[index] > 0)
            out[index] = np.float32(pixels[index]) - np.float32(ground[index]) if is_known else np.float32(0)
        for index in range(4 * IMAGES, 4 * IMAGES + 4):
            out[index] = (
                (np.float32(pixels[index]) - brightness[y, x]) / np.float32(3) if pixels[index] else 0
            )
            out[index + 4] = pixels[index + 4] if pixels[index] else 0
        scale = np.float32(1) / noise[y, x]
        for index in range(FEATURES):
            z = out[index] * scale
            out[index] = z / np.sqrt(abs(z) + np.float32(2))
    return features
