"""Kinds of damage to a square video of 10 frames a second.

Each takes frames as floats, a severity from 0 to 1 and a generator, and gives frames.
"""

from dataclasses import replace

import cv2
import numpy as np

from benchmarks.sensors import every, moved, through_h264
from orbitrack.ops.affine import translation
from orbitrack.simulation.paint import smooth_field


def drifting(frames, rng, grain):
    """A smooth random field that moves over the frames."""
    count, height, width = frames.shape
    field = smooth_field(rng, height, width + 2 * count, grain)
    return np.stack([field[:, 2 * n : 2 * n + width] for n in range(count)])


def cloud(frames, severity, rng):
    field = drifting(frames, rng, 90)
    return frames + np.clip(3 * (field - np.quantile(field, 1 - 0.9 * severity)), 0, 1) * (240 - frames)


def haze(frames, severity, rng):
    return frames + np.clip(severity * (0.6 + 0.3 * drifting(frames, rng, 50)), 0, 1) * (230 - frames)


def glare(frames, severity, rng):
    start, length = rng.integers(len(frames) // 3), round(30 * severity)
    frames[start : start + length] = rng.normal(235, 2, frames.shape[1:])
    return frames


def blanks(frames, severity, rng):
    frames[rng.random(len(frames)) < 0.6 * severity] = 0
    return frames


def watermark(frames, severity, rng):
    ink = np.zeros(frames.shape[1:], np.uint8)
    for y in range(rng.integers(10, 40), len(ink), 50):
        cv2.putText(ink, "PREVIEW ONLY " * 9, (3, y), 0, 0.7, 255, 2, cv2.LINE_AA)
    return frames + (255 - frames) * ink / 255 * severity


def noise(frames, severity, rng):
    return frames + 30 * severity * rng.standard_normal(frames.shape, np.float32)


def defocus(frames, severity, rng):
    return np.stack([cv2.GaussianBlur(frame, (0, 0), 0.3 + 4 * severity) for frame in frames])


def darkness(frames, severity, rng):
    return frames * 0.03**severity + 3 + 1.5 * rng.standard_normal(frames.shape, np.float32)


def compression(frames, severity, rng):
    quality = [cv2.IMWRITE_JPEG_QUALITY, round(40 * 0.08**severity)]
    return np.stack([cv2.imdecode(cv2.imencode(".jpg", f.astype(np.uint8), quality)[1], 0) for f in frames])


def radiation(frames, severity, rng):
    return np.where(rng.random(frames.shape, np.float32) < 0.03 * severity**2, 255, frames)


def stripes(frames, severity, rng):
    return frames + 25 * severity * rng.standard_normal((*frames.shape[:2], 1))


def smear(frames, severity, rng):
    lengths = 1 + rng.integers(1 + round(16 * severity), size=len(frames)) // 2 * 2
    return np.stack(
        [cv2.blur(frame, (int(length), 1)) for frame, length in zip(frames, lengths, strict=True)]
    )


def freezes(frames, severity, rng):
    return frames[np.maximum.accumulate(np.arange(len(frames)) * (rng.random(len(frames)) > 0.9 * severity))]


def dropouts(frames, severity, rng):
    side = frames.shape[1]
    lost = rng.random((len(frames), side // 16, side // 16)) < 0.3 * severity
    return np.where(lost.repeat(16, 1).repeat(16, 2), 128, frames)


def turbulence(frames, severity, rng):
    side = frames.shape[1]
    grid = np.dstack(np.meshgrid(*[np.arange(side, dtype=np.float32)] * 2))
    shifts = (
        np.dstack([smooth_field(rng, side, side, 30) for _ in "xy"]) * np.float32(1.5 * severity)
        for _ in frames
    )
    return np.stack(
        [
            cv2.remap(f, grid + s, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for f, s in zip(frames, shifts, strict=True)
        ]
    )


def overexposure(frames, severity, rng):
    return frames * (1 + 3 * severity)


def disorder(frames, severity, rng):
    return frames[np.argsort(np.arange(len(frames)) + rng.normal(0, 5 * severity, len(frames)))]


def interlacing(frames, severity, rng):
    frames[:, 1::2] = frames[(np.arange(len(frames)) - round(1 + 8 * severity)).clip(0), 1::2]
    return frames


def afterimages(frames, severity, rng):
    for number in range(1, len(frames)):
        frames[number] += 0.9 * severity * (frames[number - 1] - frames[number])
    return frames


def wobble(frames, severity, rng):
    """A rolling shutter on a vibrating platform."""
    x, y = np.meshgrid(*[np.arange(frames.shape[1], dtype=np.float32)] * 2)
    sways = (np.float32(3 * severity) * np.sin(y / 25 + np.float32(rng.uniform(0, 7))) for _ in frames)
    return np.stack(
        [
            cv2.remap(frame, x + sway, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for frame, sway in zip(frames, sways, strict=True)
        ]
    )


def posterisation(frames, severity, rng):
    step = 8 + 56 * severity
    return (frames // step + 0.5) * step


def pixelation(frames, severity, rng):
    size, factor = frames.shape[1:], 1 / (1.5 + 5 * severity)
    small = (cv2.resize(frame, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA) for frame in frames)
    return np.stack([cv2.resize(frame, size, interpolation=cv2.INTER_NEAREST) for frame in small])


def starved_codec(frames, severity, rng):
    return through_h264(frames.astype(np.uint8), crf=round(26 + 20 * severity))


def hum(frames, severity, rng):
    """Bands of light and dark that roll down the frame."""
    phase = np.arange(frames.shape[1]) / rng.uniform(2, 8) + np.arange(len(frames))[:, None] * rng.random()
    return frames * (1 + 0.3 * severity * np.sin(phase))[..., None]


def dust(frames, severity, rng):
    """Dark specks on the sensor."""
    specks = (rng.random(frames.shape[1:]) < 0.01 * severity).astype(np.float32)
    return frames * (1 - 8 * cv2.GaussianBlur(specks, (0, 0), 1.3)).clip(0.1, 1)


def sparkle(frames, severity, rng):
    """Glints the size of a car, each of which lasts four frames."""
    flashes = (rng.random(frames.shape) < 0.001 * severity).astype(np.float32)
    lasting = sum(np.roll(flashes, lag, axis=0) for lag in range(4))
    return frames + 900 * np.stack([cv2.GaussianBlur(frame, (0, 0), 1.3) for frame in lasting])


def tearing(frames, severity, rng):
    """The lower part of some frames is left over from an earlier one."""
    for number in np.flatnonzero(rng.random(len(frames) - 1) < 0.9 * severity) + 1:
        row = rng.integers(frames.shape[1])
        frames[number, row:] = frames[number - 1, row:]
    return frames


def hunting(frames, severity, rng):
    """A focus that comes and goes."""
    blurs = 0.2 + 4 * severity * np.sin(np.arange(len(frames)) / rng.uniform(2, 6)) ** 2
    return np.stack([cv2.GaussianBlur(f, (0, 0), blur) for f, blur in zip(frames, blurs, strict=True)])


def ringing(frames, severity, rng):
    return np.stack([f + 12 * severity * (f - cv2.GaussianBlur(f, (0, 0), 2)) for f in frames])


def echo(frames, severity, rng):
    """A second, shifted image, as from a reflection in the optics."""
    return frames + 0.5 * severity * (np.roll(frames, rng.integers(5, 14, 2), (1, 2)) - frames)


def black_clipping(frames, severity, rng):
    return frames - np.quantile(frames, 0.8 * severity)


def denoising(frames, severity, rng):
    """A temporal filter that holds each pixel until it changes by enough."""
    for number in range(1, len(frames)):
        is_held = np.abs(frames[number] - frames[number - 1]) < 50 * severity
        frames[number][is_held] = frames[number - 1][is_held]
    return frames


def shadows(frames, severity, rng):
    """Of small, fast clouds."""
    return frames * (1 - severity * np.clip(2 * drifting(frames, rng, 25), 0, 0.9))


def vignetting(frames, severity, rng):
    along = np.linspace(-1, 1, frames.shape[1]) ** 2
    return frames * np.exp(-6 * severity * (along + along[:, None]))


def streaking(frames, severity, rng):
    """The steady motion blur of a long exposure."""
    return np.stack([cv2.blur(frame, (1, 3 + 2 * round(7 * severity))) for frame in frames])


def line_jitter(frames, severity, rng):
    shifts = rng.normal(0, 3 * severity, (*frames.shape[:2], 1)).round().astype(int)
    return np.take_along_axis(frames, (np.arange(frames.shape[2]) + shifts) % frames.shape[2], axis=2)


def dead_columns(frames, severity, rng):
    return np.where(rng.random(frames.shape[2]) < 0.3 * severity, 40, frames)


def wrapping(frames, severity, rng):
    """Bright values overflow a byte and start again from black."""
    return frames * (1 + 2 * severity) % 256


def speckle(frames, severity, rng):
    """Coarse multiplicative noise, as a radar's or an intensifier's."""
    return frames * (
        1 + 0.25 * severity * np.stack([smooth_field(rng, *frames.shape[1:], 4) for _ in frames])
    )


def rewinding(frames, severity, rng):
    """Every sixteen frames, the last few are played again in place of new ones."""
    numbers, back = np.arange(len(frames)), round(8 * severity)
    return frames[numbers - back * (numbers % 16 >= 16 - back)]


def snow(frames, severity, rng):
    """Bright flakes near the camera, which fall across the view at several speeds."""
    for _ in range(3):
        flakes = (rng.random(frames.shape[1:]) < 0.001 * severity).astype(np.float32)
        flakes, step = 600 * cv2.GaussianBlur(flakes, (0, 0), 1.2), rng.integers((2, -4), (12, 5))
        frames += np.stack([np.roll(flakes, number * step, (0, 1)) for number in range(len(frames))])
    return frames


def bit_errors(frames, severity, rng):
    flipped = (rng.random(frames.shape, np.float32) < 0.15 * severity**2) << rng.integers(
        8, size=frames.shape
    )
    return frames.astype(int) ^ flipped


def fixed_pattern(frames, severity, rng):
    """Each pixel of the sensor has its own gain."""
    return frames * (1 + 0.4 * severity * rng.standard_normal(frames.shape[1:]))


def despeckling(frames, severity, rng):
    """A median filter, which keeps edges sharp and rubs out what is small."""
    return np.stack([cv2.medianBlur(f.astype(np.uint8), 3 + 2 * round(3 * severity)) for f in frames])


def blending(frames, severity, rng):
    """A low rate that was raised by fading from each frame to the next."""
    step = 2 + round(6 * severity)
    earlier, phase = np.divmod(np.arange(len(frames)), step)
    before, after = frames[earlier * step], frames[((earlier + 1) * step).clip(max=len(frames) - 1)]
    return before + (after - before) * phase[:, None, None] / step


def stale_blocks(frames, severity, rng):
    """A decoder fills lost blocks from the frame before."""
    for number in range(1, len(frames)):
        lost = (rng.random([side // 16 for side in frames.shape[1:]]) < 0.85 * severity).repeat(16, 0)
        frames[number] = np.where(lost.repeat(16, 1), frames[number - 1], frames[number])
    return frames


def blooming(frames, severity, rng):
    """Charge spills from the brightest pixels along their columns."""
    spilt = (frames - np.quantile(frames, 0.97)).clip(0)
    return frames + 25 * severity * np.stack([cv2.blur(frame, (1, 41)) for frame in spilt])


def dithering(frames, severity, rng):
    step, pattern = 20 + 100 * severity, np.array([[1, 5], [7, 3]]) / 8
    return np.floor(frames / step + np.tile(pattern, np.floor_divide(frames.shape[1:], 2))) * step


def tap_flicker(frames, severity, rng):
    """The sensor is read out in strips, whose gains vary."""
    gains = 1 + 0.2 * severity * rng.standard_normal((len(frames), 1, frames.shape[2] // 24))
    return frames * gains.repeat(24, 2)


def solarisation(frames, severity, rng):
    """Values above a level are folded back toward black."""
    level = np.quantile(frames, 1 - 0.7 * severity)
    return level - np.abs(frames - level)


def wrong_gamma(frames, severity, rng):
    return 255 * (frames / 255) ** (1 + 4 * severity)


def double_exposure(frames, severity, rng):
    """Other ground, with its own traffic, shows through."""
    return frames + 0.5 * severity * (np.rot90(frames, axes=(1, 2)) - frames)


def damaged(kind, frames, truth, severity, rng):
    """The frames, the truth that fits them, and their stated rate."""
    if kind == "cut":
        after = truth.frame >= (start := round(len(frames) * severity))
        centre = np.where(after[:, None] & (True, False), frames.shape[2] - truth.centre, truth.centre)
        truth = replace(truth, centre=centre, track_id=truth.track_id + 10_000 * after)
        return np.concatenate([frames[:start], frames[start:, :, ::-1]]), truth, 10
    if kind == "shake":
        jumps = np.array([translation(*rng.normal(0, 12 * severity, 2)) for _ in frames])
        return *moved(frames, truth, jumps), 10
    if kind == "low rate":
        step = 2 + (severity > 0.5)
        return *every(step)(frames, truth), 10 / step
    if kind == "lost frames":
        kept = rng.random(len(frames)) > 0.6 * severity
        truth = truth[kept[truth.frame]]
        return frames[kept], replace(truth, frame=np.cumsum(kept)[truth.frame] - 1), 10
    return kind(frames.astype(np.float32), severity, rng).round().clip(0, 255).astype(np.uint8), truth, 10


TUNED = (
    *(cloud, haze, glare, blanks, watermark, noise, defocus, darkness, compression, radiation, freezes),
    *(stripes, smear, dropouts, turbulence, overexposure, disorder, interlacing, afterimages, wobble),
    *(posterisation, pixelation, starved_codec, hum, "cut", "shake", "low rate", "lost frames"),
    *(dust, sparkle, tearing, hunting, ringing, echo, black_clipping, denoising),
)
HELD_OUT = (
    *(shadows, vignetting, streaking, line_jitter, dead_columns, wrapping, speckle, rewinding),
    *(snow, bit_errors, fixed_pattern, despeckling, blending, stale_blocks, blooming, dithering),
    *(tap_flicker, solarisation, wrong_gamma, double_exposure),
)
"""No check or limit was chosen by looking at results on these."""
