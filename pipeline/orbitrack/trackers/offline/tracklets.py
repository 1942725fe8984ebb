"""Tracklet generation by a best-first search for paths, compiled with Numba.

A path grows from one detection, with a Kalman filter, forwards and then all the way back. Its gain is the
log-likelihood ratio of its detections against clutter, less a cost for each miss. Paths claim their
detections in order of gain, so a faint or fast vehicle is judged on its whole path, and not frame by frame.
"""

import math
import zlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba import njit

from orbitrack.trackers import kalman, table
from orbitrack.trackers.config import TrackletConfig
from orbitrack.trackers.kalman import (
    COVARIANCE,
    POSITION_VAR,
    STATE_WIDTH,
    VX,
    VY,
    X,
    Y,
    initiate,
    predict,
    step,
    update,
)
from orbitrack.trackers.parameters import TrackerParameters
from orbitrack.trackers.table import BAND_BITS, BAND_HEIGHT, REACH, X_BITS, X_STEPS, DetectionTable
from orbitrack.types import Flags, Floats, Integers

_NOW, _BEST = 0, 1  # The rows of the filter's states: the current one, and the one where the gain peaked.
_MISSED, _MASKED = -1, -2  # In place of a row: no match, and no match but another detection close by.
_KEPT_GAIN = 0.7  # A path that has lost more of its gain to better paths waits for the next pass.


class _Search(NamedTuple):
    """Detections sorted by spatial key, parameters in pixels and frames, and the search's working space."""

    keys: Integers
    frame_starts: Integers
    times: Floats
    frame: Integers
    centre: Floats
    velocity: Floats
    log_size: Floats
    variance: Floats
    gain: Floats  # Of each detection: its score's log-odds, less the logarithm of the density of clutter.
    process_noise: float
    typical_speed: float
    max_speed: float
    max_offset: float
    mask_distance: float
    config: TrackletConfig
    tracklet: Integers  # For each detection, a row of the tracklet that claimed it, or -1.
    path_gain: Floats
    masked: Integers
    states: Floats
    path_rows: Integers  # For each frame, the row that the current path matched,
    path_gains: Floats  # what that added,
    path_costs: Floats  # and how far it was from the prediction.


def find_tracklets(points: DetectionTable, params: TrackerParameters) -> DetectionTable:
    """Group detections, which are sorted by spatial key, into tracklets, and fill in their `path_gain`."""
    config, variance = params.config.tracklets, params.measurement_variance(points)
    clutter = (
        1 / config.clutter_area + _density(points, params.pixels(config.clutter_cell))
    ) / variance.clip(1)
    search = _Search(
        keys=table.spatial_keys(points.frame, points.centre),
        frame_starts=np.searchsorted(points.frame, np.arange(len(params.times) + 1)),
        times=params.times,
        frame=points.frame,
        centre=points.centre,
        velocity=points.velocity,
        log_size=np.log(points.sqrt_area),
        variance=variance,
        gain=config.score_gain * (points.score.clip(0, config.max_score) - config.even_score)
        - np.log(clutter),
        process_noise=0.0,
        typical_speed=params.speed(params.config.motion.typical_speed),
        max_speed=max(params.speed(config.max_speed), config.min_search_radius),
        max_offset=params.pixels(config.max_offset),
        mask_distance=params.pixels(config.mask_distance),
        config=config._replace(passes=((0.0, 0.0),)),  # A fixed length, so that the kernel compiles once.
        tracklet=np.full(len(points), -1),
        path_gain=np.zeros(len(points), np.float32),
        masked=np.zeros(len(points), np.int16),
        states=np.empty((2, STATE_WIDTH)),
        path_rows=np.full(len(params.times), -1),
        path_gains=np.zeros(len(params.times)),
        path_costs=np.zeros(len(params.times)),
    )
    # High scores go first. Rounding them leaves neighbours together, and so their rows in the CPU's cache.
    seeds = np.flatnonzero(points.score > config.min_start_score)
    seeds = seeds[
        np.argsort(-(10 * points.score[seeds].clip(0, config.max_score)).astype(np.int8), kind="stable")
    ]
    for noise_factor, min_gain in config.passes:
        search = search._replace(process_noise=noise_factor * params.process_noise)
        seeds = seeds[search.tracklet[seeds] < 0]
        gains = np.full(len(seeds), float(min_gain))
        _grow_paths(search, seeds, gains, np.zeros(len(points), bool), True)
        ranked = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > min_gain)]
        needed = np.maximum(min_gain, _KEPT_GAIN * gains[ranked])
        _grow_paths(search, seeds[ranked], needed, np.zeros(len(points), bool), False)
    single = (search.tracklet < 0) & (points.score > config.min_single_score)
    tracklet = np.where(single, np.arange(len(points)), search.tracklet)
    return replace(points, path_gain=search.path_gain, masked=search.masked).grouped(tracklet)


def _density(points: DetectionTable, cell: float) -> Floats:
    """The detections per square pixel and frame around each one: the mean of two staggered grids."""
    counts = np.zeros(len(points))
    for shift in (0, 0.5):
        x, y = np.floor(points.centre / cell + shift).astype(np.int64).T
        _, index, count = np.unique((y << 32) + x, return_inverse=True, return_counts=True)
        counts += count[index] / 2
    return np.asarray(counts / (points.frame[-1] - points.frame[0] + 1) / cell**2)


@step
def _band(y: float) -> int:
    return int((min(max(y, -REACH), REACH - 1) + REACH) / BAND_HEIGHT)


@step
def _row_at(search: _Search, frame: int, band: int, x: float) -> int:
    """The first row of a frame that lies in this band at or after x, or in a later band."""
    key = ((frame << BAND_BITS | band) << X_BITS) + int((min(max(x, -REACH), REACH - 1) + REACH) * X_STEPS)
    low, high = search.frame_starts[frame], search.frame_starts[frame + 1]
    while low < high:
        middle = (low + high) >> 1
        if search.keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return int(low)


@step
def _in_band(search: _Search, frame: int, band: int, row: int, right: float) -> bool:
    if row >= len(search.keys) or search.keys[row] >> X_BITS != frame << BAND_BITS | band:
        return False
    return bool(search.centre[row, 0] <= right + 1 / X_STEPS)


@step
def _offset_gain(search: _Search, row: int, vx: float, vy: float) -> float:
    """How well the detector's own offset supports a velocity. It is bounded, as that is sometimes far out."""
    error = (search.velocity[row, 0] - vx) ** 2 + (search.velocity[row, 1] - vy) ** 2
    if math.isnan(error):
        return 0.0
    squared = vx * vx + vy * vy
    agreement = max(1 - math.log(1 + error / (search.variance[row] + 0.04 * squared)), -1.0)
    return float(search.config.offset_gain * agreement / (1 + (squared / search.max_offset**2) ** 2))


@step
def _best_match(search: _Search, frame: int, direction: int, last: int) -> tuple[int, float, float]:
    """The free detection that adds most to a path last matched at row `last`; its gain; and its cost."""
    states, config = search.states, search.config
    x, y, vx, vy = (
        states[_NOW, X],
        states[_NOW, Y],
        direction * states[_NOW, VX],
        direction * states[_NOW, VY],
    )
    innovation_var = states[_NOW, POSITION_VAR] + search.variance[last]
    radius = max(math.sqrt(2 * config.gate * innovation_var), search.mask_distance)
    best, best_gain, best_cost = _MISSED, -config.miss_cost, 0.0
    for band in range(_band(y - radius), _band(y + radius) + 1):
        row = _row_at(search, frame, band, x - radius)
        while _in_band(search, frame, band, row, x + radius):
            squared = (search.centre[row, 0] - x) ** 2 + (search.centre[row, 1] - y) ** 2
            if best < 0 and squared < search.mask_distance**2:
                best = _MASKED
            cost = squared / (2 * innovation_var)
            cost += config.size_cost * (search.log_size[row] - search.log_size[last]) ** 2
            if cost < config.gate and search.tracklet[row] < 0:
                gain = search.gain[row] - cost - math.log(2 * math.pi * innovation_var)
                gain += _offset_gain(search, row, vx, vy)
                if gain > best_gain:
                    best, best_gain, best_cost = row, gain, cost
            row += 1
    return best, best_gain, best_cost


@step
def _copy_state(states: Floats, source: int, target: int) -> None:
    for column in range(STATE_WIDTH):
        states[target, column] = states[source, column]


@step
def _follow(search: _Search, last: int, direction: int, steps: int, max_drop: float) -> tuple[int, float]:
    """Grow the path from row `last` for up to `steps` frames.

    Return the row where its gain peaks, and that gain. The filter is left in its state at that row.
    """
    frame, end, total, best = search.frame[last], last, 0.0, 0.0
    _copy_state(search.states, _NOW, _BEST)
    for _ in range(min(steps, len(search.times) - 1 - frame if direction > 0 else frame)):
        frame += direction
        predict(
            search.states,
            _NOW,
            abs(search.times[frame] - search.times[frame - direction]),
            search.process_noise,
        )
        row, gain, search.path_costs[frame] = _best_match(search, frame, direction, last)
        search.path_rows[frame], search.path_gains[frame], total = row, gain, total + gain
        if row >= 0:
            update(search.states, _NOW, search.centre[row, 0], search.centre[row, 1], search.variance[row])
            last = row
        if total > best:
            end, best = last, total
            _copy_state(search.states, _NOW, _BEST)
        elif total < best - max_drop:
            break
    _copy_state(search.states, _BEST, _NOW)
    return end, best


@step
def _initiate_pair(search: _Search, first: int, second: int) -> None:
    interval = max(search.times[search.frame[second]] - search.times[search.frame[first]], 1e-3)
    x, y, next_x, next_y = (
        search.centre[first, 0],
        search.centre[first, 1],
        search.centre[second, 0],
        search.centre[second, 1],
    )
    vx, vy, variance = (next_x - x) / interval, (next_y - y) / interval, search.variance[first]
    initiate(search.states, _NOW, x, y, vx, vy, variance, kalman.UNKNOWN_VELOCITY_VAR)
    predict(search.states, _NOW, interval, search.process_noise)
    update(search.states, _NOW, next_x, next_y, variance)


@step
def _best_second(search: _Search, seed: int) -> tuple[int, float]:
    """The row of the next two frames whose velocity from `seed` is best borne out; and its prior's cost."""
    frame, x, y, config = search.frame[seed], search.centre[seed, 0], search.centre[seed, 1], search.config
    best, best_gain, best_prior = -1, -math.inf, 0.0
    for ahead in range(frame + 1, min(frame + 3, len(search.times))):
        interval = max(search.times[ahead] - search.times[frame], 1e-3)
        radius = max(search.max_speed, 3 * math.exp(search.log_size[seed])) * min(interval, 8.0)
        for band in range(_band(y - radius), _band(y + radius) + 1):
            row = _row_at(search, ahead, band, x - radius)
            while _in_band(search, ahead, band, row, x + radius):
                vx, vy = (search.centre[row, 0] - x) / interval, (search.centre[row, 1] - y) / interval
                squared = vx * vx + vy * vy
                if squared * interval**2 <= radius**2 and search.tracklet[row] < 0:
                    prior = 1.5 * math.log(1 + squared / (search.typical_speed**2 + search.variance[seed]))
                    _initiate_pair(search, seed, row)
                    _, gain = _follow(search, row, 1, config.look_ahead, 2.5 * config.miss_cost)
                    gain += _offset_gain(search, seed, vx, vy) + _offset_gain(search, row, vx, vy) - prior
                    gain -= config.miss_cost * (ahead - frame - 1)
                    gain -= config.size_cost * (search.log_size[seed] - search.log_size[row]) ** 2
                    if gain > best_gain:
                        best, best_gain, best_prior = row, gain, prior
                row += 1
        if best_gain > config.look_ahead_gain:
            break
    return best, best_prior


def _kernel(search: _Search, seeds: Integers, gains: Floats, visited: Flags, is_trial: bool) -> None:
    """Grow a path from each free seed, and replace the gain that it needs, in `gains`, with its own.

    A path with enough gain claims its detections. In a trial it does so only if it is nearly unbroken, and no
    detection that an earlier path `visited` is a seed.
    """
    for index in range(len(seeds)):
        seed, needed, gains[index] = seeds[index], gains[index], 0.0
        if search.tracklet[seed] >= 0 or (is_trial and visited[seed]):
            continue
        second, prior = _best_second(search, seed)
        if second < 0:
            continue
        # The way out only finds the far end. The way back has a settled filter, and so chooses better.
        _initiate_pair(search, seed, second)
        last, _ = _follow(search, second, 1, len(search.times), search.config.max_drop)
        for column in (VX, VY, COVARIANCE):
            search.states[_NOW, column] *= -1
        first, gain = _follow(search, last, -1, len(search.times), search.config.max_drop)
        start, stop, hits = search.frame[first], search.frame[last] + 1, 0
        search.path_rows[stop - 1], search.path_gains[stop - 1], gains[index] = last, 0.0, gain - prior
        for frame in range(start, stop):
            hits += search.path_rows[frame] >= 0
        sure = hits >= search.config.sure_share * (stop - start) and gains[index] >= search.config.sure_gain
        claims = gains[index] >= needed and (sure or not is_trial)
        tracklet = later = last
        for frame in range(stop - 1, start - 1, -1):
            row = search.path_rows[frame]
            if row >= 0:
                visited[row] = True
                tracklet = row if search.path_costs[frame] > search.config.confident_gate else tracklet
                if claims:
                    search.tracklet[row], search.path_gain[row], later = (
                        tracklet,
                        search.path_gains[frame],
                        row,
                    )
            elif claims and row == _MASKED:
                search.masked[later] += 1


# Numba knows a cached kernel by its name and its own file alone. This one also compiles in the Kalman steps,
# the layout of the spatial keys and the order of the configuration's fields, so its name carries their hash.
_INLINED = Path(kalman.__file__).read_bytes(), REACH, BAND_HEIGHT, X_STEPS, X_BITS, BAND_BITS
_kernel.__qualname__ += f"_{zlib.crc32(repr((_INLINED, TrackletConfig._fields)).encode()):08x}"
_grow_paths = njit(cache=True, nogil=True)(_kernel)
