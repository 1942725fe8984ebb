"""Divides a block into shots, and gives each frame its place and exposure on its shot's keyframe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from orbitrack.ops.affine import interpolated
from orbitrack.preprocess.config import CLOUD
from orbitrack.preprocess.radiometry import (
    CELLS,
    Exposure,
    Survey,
    byte_scale,
    find_cloud,
    match_exposures,
    measure_change,
    meter,
)
from orbitrack.preprocess.registration import Chain, Registrar
from orbitrack.preprocess.sea import guess_motion
from orbitrack.types import CameraMotion, Floats

MIN_UNREGISTERED_RUN = 4
"""Fewer frames than this that show no ground, among frames that do, are spoilt and not a shot of open sea."""


@dataclass(frozen=True)
class Shot:
    """Consecutive frames of a block that show one place."""

    frames: range
    key: int
    to_frames: Mapping[int, Floats]
    """From the keyframe's pixels to those of `frames`, and of the frames around that show the place."""
    exposures: Mapping[int, Exposure]
    """Of the frames that are fit to be seen. The others are left out of the clip."""
    haze: Mapping[int, float]
    """For the same frames, the share of the view whose brightness differs unevenly from the keyframe's."""
    camera: CameraMotion
    is_registered: bool

    @property
    def is_hazy(self) -> bool:
        return sum(self.haze.get(number, 0) for number in self.frames) > CLOUD.least_hazy * len(self.frames)


def align_block(registrar: Registrar, block: range) -> list[Shot]:
    """The shots of a block, in order. `registrar` also holds the frames around it that the detector needs."""
    chains = registrar.chains(block)
    seen = _ground_seen(registrar, chains)
    chains += _open_water(registrar, chains, block, seen)
    owners = {number: chain for chain in chains for number in chain.to_frames}
    # A frame that belongs to no chain goes with the one before it.
    blank = Chain(block.start, {})
    owner, runs = next((owners[number] for number in block if number in owners), blank), []
    for number in block:
        runs.append(owner := owners.get(number, owner))
    shots, start = [], block.start
    for chain, run in groupby(runs):
        span = range(start, start := start + len(list(run)))
        shots.append(_shot(registrar, chain, span, owners, seen))
    return shots


def _ground_seen(registrar: Registrar, chains: Sequence[Chain]) -> dict[int, Floats]:
    """For each frame that isn't blank, the share of each cell of its survey that holds data and no cloud."""
    if not registrar.shown:
        return {}
    surveys = [registrar.surveys[number] for number in registrar.shown]
    on_ground = [registrar.surveys[chain.key] for chain in chains[:1]]
    key = chains[0].key if chains else registrar.shown[0]
    scale = byte_scale(registrar.frames[key], chains[0].ground if chains else None)
    if not chains and registrar.frames[key].pixels.dtype != np.uint8:
        # Deep pixels have no white. Cloud can be told from calm water only if something darker is in view.
        darkest, brightest = np.quantile(
            np.concatenate([survey.level[survey.data > 0] for survey in surveys] + [np.zeros(1)]),
            [0.05, 0.95],
        )
        scale = Exposure(CLOUD.white / brightest if 0 <= darkest < 0.7 * brightest else 0, 0)
    size_m = (
        registrar.frames[key].pixels.shape[1] * registrar.resolution.gsd,
        len(registrar.frames[key].pixels) * registrar.resolution.gsd,
    )
    cloud = find_cloud(surveys, on_ground, scale, size_m)
    return {
        n: survey.data * ~hidden for n, survey, hidden in zip(registrar.shown, surveys, cloud, strict=True)
    }


def _open_water(
    registrar: Registrar, chains: Sequence[Chain], block: range, seen: Mapping[int, Floats]
) -> list[Chain]:
    """Chains of guesses, for the runs of frames that show something, but no ground."""
    registered = {number for chain in chains for number in chain.to_frames}
    surveys = registrar.surveys
    clear = [
        n
        for n in registrar.shown
        if n in registered or seen[n].sum() > CLOUD.least_clear * surveys[n].data.sum()
    ]
    guesses = []
    # If every frame looks like cloud, it may yet be water in the sun.
    for is_registered, group in groupby(clear or registrar.shown, registered.__contains__):
        for run in [] if is_registered else _split_at_cuts(list(group), surveys):
            inside = [number for number in run if number in block]
            if inside and len(run) >= min(MIN_UNREGISTERED_RUN, len(registrar.shown)):
                key = inside[len(inside) // 2]
                guesses.append(
                    Chain(key, guess_motion({number: registrar.frames[number] for number in run}, key))
                )
    return guesses


def _split_at_cuts(numbers: list[int], surveys: Mapping[int, Survey]) -> list[list[int]]:
    """Runs of frames, divided where the view changes many times more than usual, and doesn't change back."""
    if len(numbers) < 2 * MIN_UNREGISTERED_RUN:
        return [numbers]
    levels = np.array([surveys[number].level.ravel() for number in numbers])
    steps = np.diff(levels, axis=0).std(1) / np.diff(numbers)
    leaps = np.r_[np.inf, (levels[2:] - levels[:-2]).std(1) / np.diff(numbers)[1:], np.inf]
    limit = 5 * np.median(steps) + 0.02 * np.abs(levels).mean()
    cuts = np.flatnonzero(np.minimum.reduce([steps, leaps[:-1], leaps[1:]]) > limit) + 1
    return [numbers[start:stop] for start, stop in pairwise([0, *cuts, len(numbers)])]


def _shot(
    registrar: Registrar, chain: Chain, span: range, owners: Mapping[int, Chain], seen: Mapping[int, Floats]
) -> Shot:
    shown = dict(sorted(chain.to_frames.items()))
    to_frames = shown | interpolated(shown, [n for n in range(span.start - 1, span.stop) if n not in shown])
    exposures, changes = _exposures(registrar, chain, shown) if shown else ({}, {})
    noise, haze = np.array([changes.get(number, (np.nan, np.nan)) for number in span]).T
    nothing = np.zeros((CELLS, CELLS), np.float32)
    data = np.array([registrar.surveys[n].data if n in seen else nothing for n in span])
    cells = np.array([seen[n] if n in exposures else nothing for n in span])
    lags, cuts, last = [], [], span.start - 1
    for number in span:
        follows = number in shown and owners.get(last) is chain
        lags.append(number - last if follows and chain.residuals else 0)
        # Ground that a pan or a haze loses gradually is followed by water or blur that still resembles it.
        is_new = number in shown and last in owners and not follows
        is_gradual = (
            is_new
            and bool(chain.residuals) != bool(owners[last].residuals)
            and registrar.surveys[last].is_near(registrar.surveys[number])
        )
        cuts.append(is_new and not is_gradual)
        last = number if number in shown else last
    steps = np.array([to_frames[n - 1] @ np.linalg.inv(to_frames[n]) for n in span])
    camera = CameraMotion(
        to_previous=steps / steps[:, 2:, 2:],
        residual=np.array([chain.residuals.get(number, np.nan) for number in span]),
        usable=data.mean((1, 2), dtype=float),
        clear=cells.sum((1, 2), dtype=float) / np.maximum(data.sum((1, 2), dtype=float), 1e-9),
        seen=np.rint(100 * cells).astype(np.uint8),
        lag=np.array(lags),
        cut=np.array(cuts),
        noise=noise,
        blur=np.full(len(span), chain.blur),
        haze=haze,
        saturated=np.array([registrar.surveys[n].saturated if n in exposures else np.nan for n in span]),
    )
    hazes = {number: share for number, (_, share) in changes.items()}
    return Shot(span, chain.key, to_frames, exposures, hazes, camera, bool(chain.residuals))


def _exposures(
    registrar: Registrar, chain: Chain, to_frames: Mapping[int, Floats]
) -> tuple[dict[int, Exposure], dict[int, tuple[float, float]]]:
    """Each frame's exposure, and its noise and haze."""
    numbers = list(to_frames)
    scale = byte_scale(registrar.frames[chain.key], chain.ground)
    readings = meter(registrar.frames, to_frames, chain.key, registrar.regions)
    gains, biases = match_exposures(readings, numbers.index(chain.key))
    exposures = {
        number: Exposure(float(gain * scale.gain), float(bias * scale.gain + scale.bias))
        for number, gain, bias in zip(numbers, gains, biases, strict=True)
    }
    evened = (readings * gains[:, None, None] + biases[:, None, None]) * scale.gain
    noise, haze = measure_change(evened, numbers.index(chain.key))
    noise /= scale.gain * (chain.ground[1] - chain.ground[0]) if chain.ground else np.nan
    return exposures, dict(zip(numbers, zip(noise, haze, strict=True), strict=True))
