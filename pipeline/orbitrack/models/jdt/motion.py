"""The motion input: temporal windows of registered frames less their background, and where they change.

A *site* is a 2x2 square of pixels. The sparse network reads one row of features for each site in the motion
mask.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from orbitrack.ops.tensors import constant, in_batches, joined, pays_by_the_operation
from orbitrack.preprocess.background import NOISE_FLOOR, Background, enlarged
from orbitrack.preprocess.blocks import nearest, samples_around
from orbitrack.preprocess.clips import Clip

WINDOW = 8
"""The frames of a temporal window, which are detected in one pass."""
CONTEXT = 4
"""Frames that are read before and after a window."""
FAR = (-48, -24, 32, 56)
"""Frames, counted from a window's first, that show what is too slow to move within it."""
IMAGES = WINDOW + 2 * CONTEXT + len(FAR)
FEATURES = 4 * (IMAGES + 2)
MIN_FRAMES = 5
"""The shortest scene that gives a background."""
MAJORITY_SHARE = 0.52
"""Of a level's threshold. Noise passes so low a one in scattered pixels, and a faint car in a patch."""
DIM, MAX_SLACK = 24, 1.5
"""Grey levels. A car's contrast falls with the light, so on dark ground the mask asks for less."""
END_SHARE = 0.5
"""How much of the brightness at a scene's end is taken for ground, since codecs treat those frames worst."""


@dataclass(frozen=True)
class PyramidLevel:
    """One resolution at which motion is read. The fields are stored in weights files under these names."""

    shrink: int
    """The downsampling factor: clip pixels to one of the level's."""
    background_reach: int
    """The background is the median of every `background_step`th frame within so many of a block."""
    background_step: int
    gate_threshold: float
    """In units of the local noise. `TemporalWindows.motion_mask` says how it is used."""
    gate_radius: int
    """Sites by which the mask is dilated."""
    width: int
    """The network's channels."""
    dilations: tuple[int, ...]
    """Of the network's residual convolutions."""

    def distant_frames(self, block: range, frame_count: int) -> tuple[range, range]:
        """The frames for the background, and those from which the far frames are chosen."""
        background = samples_around(block, frame_count, self.background_reach, self.background_step)
        return background, samples_around(block, frame_count, 48, 8)

    def frames_read(self, frames: range, block: range, frame_count: int) -> tuple[range, list[list[int]]]:
        """The frames for the background, and the IMAGES frames of each window that covers `frames`."""
        background, far = self.distant_frames(block, frame_count)
        return background, [
            [*range(first - CONTEXT, first + WINDOW + CONTEXT), *(nearest(far, first + step) for step in FAR)]
            for first in frames[::WINDOW]
        ]


LEVELS = {
    # Vehicles and small craft, at 2 m a pixel over a few seconds.
    "fine": PyramidLevel(1, 16, 4, gate_threshold=2.1, gate_radius=2, width=64, dilations=(1, 2, 1, 2, 1)),
    # Ships and aircraft, at 8 m a pixel, over long enough for slow ones to move.
    "coarse": PyramidLevel(4, 48, 8, gate_threshold=3.5, gate_radius=5, width=64, dilations=(1, 2, 4, 2, 1)),
}


@dataclass(frozen=True)
class TemporalWindows:
    """A batch of B temporal windows."""

    layers: Tensor
    """(B, IMAGES + 2, H, W) uint8: consecutive frames, far frames, and the background's median and IQR."""
    noise: Tensor
    """(B, H/2, W/2)"""
    brightness: Tensor
    """(B, H/2, W/2)"""

    @classmethod
    def of(cls, clip: Clip, level: PyramidLevel, frames: range | None = None) -> Self:
        """The windows that cover `frames`, by default the clip's, which is at the level's resolution.

        Frames beyond the scene's ends have no data.
        """
        background_frames, windows = level.frames_read(frames or clip.frames, clip.frames, clip.frame_count)
        images = dict(zip(clip.numbers, clip.images, strict=True))
        background = Background.of(torch.stack([images[number] for number in background_frames]))
        nothing, layers = torch.zeros_like(background.median), []
        for window in windows:
            layers += [*(images.get(number, nothing) for number in window), background.median, background.iqr]
        stacked = torch.stack(layers).unflatten(0, (-1, IMAGES + 2))
        return cls(
            stacked,
            *(local.expand(len(stacked), -1, -1) for local in (background.noise, background.brightness)),
        )

    def motion_mask(self, level: PyramidLevel) -> Tensor:
        """(B, H/2, W/2) bool: the sites near a change that stands out from the noise.

        With m the mean of two consecutive frames and b the background's median, a pixel changes if

            max |m - b| > MAJORITY_SHARE gate_threshold (2 noise + min(IQR, 3 noise)) / 3 + slack

        over the window, where slack = min(b / DIM - 1, MAX_SLACK), and the whole is at least 1. It counts if
        most of its 3x3 pixels change. The IQR term asks more of pixels that flicker, as edges do. At full
        resolution b widens to any brightness that is there both before and after the window, so that leaning
        buildings and cloud are left out. The coarse level looks for just such slow change.
        """
        threshold, transient = MAJORITY_SHARE * level.gate_threshold, level.shrink == 1
        batches = zip(in_batches(self.layers, 1), in_batches(self.noise, 1), strict=True)
        changed = [
            self._changed(layers.transpose(0, 1), noise, threshold, transient) for layers, noise in batches
        ]
        return dilated(in_majority(joined(changed)), level.gate_radius)

    @staticmethod
    def _changed(layers: Tensor, noise: Tensor, threshold: float, transient: bool) -> Tensor:
        near, (median, iqr) = layers[: WINDOW + 2 * CONTEXT], layers[IMAGES:]
        halves = _halves(near[CONTEXT : CONTEXT + WINDOW], median)
        pairs = halves[:-1] + halves[1:]
        low = high = median.float() - 0.5
        if transient:
            # Past a scene's ends the window itself serves, less its last frame, which codecs treat worst.
            has_before, has_after = near[CONTEXT - 1].clamp(max=1), near[-CONTEXT].clamp(max=1)
            pairs[0] = _where(has_before, pairs[0], pairs[1])
            pairs[-1] = _where(has_after, pairs[-1], pairs[-2])
            before = _where(has_before, torch.add(*_halves(near[:2], median)), pairs[0])
            after = _where(has_after, torch.add(*_halves(near[-2:], median)), pairs[-1])
            at_end = _where(has_before, after, before).sub(low).mul_(END_SHARE)
            at_end = at_end.mul_(1 - (has_before & has_after)).add_(low)
            low = torch.minimum(torch.minimum(low, at_end), torch.maximum(before, after))
            high = torch.maximum(torch.maximum(high, at_end), torch.minimum(before, after))
            noise = torch.minimum(noise, _noise_bound(near[CONTEXT + 1 : CONTEXT + 4]))
        change = torch.maximum(pairs.amax(0) - high, low - pairs.amin(0)) * median.clamp(max=1)
        noise = enlarged(noise, 2)
        usual = 2 * noise + torch.minimum(iqr, 3 * noise)
        slack = (median * (1 / DIM) - 1).clamp_(max=MAX_SLACK)
        changed: Tensor = change > (usual * (threshold / 3) + slack).clamp_(min=1)
        return changed

    def features(self, sites: "Sites") -> Tensor:
        """(N, FEATURES): every layer's four pixels at each site, as z / sqrt(|z| + 2).

        z is (frame - median) / noise for a frame, (median - brightness) / (3 noise) for the median, and
        IQR / noise for the IQR. It is 0 where there is no data.
        """
        _, count, height, width = self.layers.shape
        # Two neighbouring bytes are fetched as one 16-bit value, which halves the gathering.
        pairs, stride = self.layers.view(torch.int16), width // 2
        starts = sites.x.add(sites.y, alpha=width).add(sites.window, alpha=count * height * stride)
        firsts = range(0, count * height * stride, height * stride)
        steps = constant(tuple((first, first + stride) for first in firsts), pairs.device)[:, None]
        local = torch.stack([self.brightness, self.noise])[:, sites.window, sites.y, sites.x, None]
        rows = []
        for at, around in zip(in_batches(starts), in_batches(local.transpose(0, 1)), strict=True):
            pixels = pairs.take(at[:, None] + steps).view(torch.uint8)
            z = _normalised(pixels, *around.transpose(0, 1).expand(2, -1, 4).contiguous())
            rows.append(z.transpose(0, 1).flatten(1))
        return joined(rows)

    def planes(self, window: int) -> Tensor:
        """(IMAGES + 2, H, W): one window's `features`, for every pixel."""
        local = enlarged(torch.stack([self.brightness[window], self.noise[window]]), 2)
        # Bands of rows stay in a CPU's cache.
        bands = (in_batches(each.transpose(0, 1), 16) for each in (self.layers[window], local))
        z = [
            _normalised(layers.transpose(0, 1), *near.unbind(1)) for layers, near in zip(*bands, strict=True)
        ]
        return torch.cat(z, dim=1)


def _where(flag: Tensor, one: Tensor, zero: Tensor) -> Tensor:
    """`torch.where` for bytes, as arithmetic, which a CPU does several times faster."""
    return zero + flag * (one - zero)


def _halves(frames: Tensor, median: Tensor) -> Tensor:
    """Half of each value, so that two frames add up as bytes. The median stands in for missing data."""
    return _where(frames.clamp(max=1), frames, median) >> 1


def _noise_bound(frames: Tensor) -> Tensor:
    """(B, H/2, W/2): an upper bound on the noise: the range of three frames, averaged over 8x8 pixels."""
    ranges = (frames.amax(0) - frames.amin(0)).float()
    return enlarged(functional.avg_pool2d(ranges, 8) + 2 * NOISE_FLOOR, 4)


def _normalised(layers: Tensor, brightness: Tensor, noise: Tensor) -> Tensor:
    """The first axis of `layers` is that of a window's. The others are those of `brightness` and `noise`."""
    pixels = layers.to(torch.float32, memory_format=torch.contiguous_format)
    images, median = pixels[:IMAGES], pixels[IMAGES]
    scale, known = median.clamp(max=1).div_(noise), images.clamp(max=1)
    images.sub_(median).mul_(known)
    median.sub_(brightness).div_(3)
    return companded(pixels.mul_(scale))


def companded(z: Tensor) -> Tensor:
    """z / sqrt(|z| + 2), in place: nearly linear for faint cars, but a white ship stays within reach."""
    return z.mul_(z.abs().add_(2).rsqrt_())


def in_majority(pixels: Tensor) -> Tensor:
    """Those of (B, H, W) flags that have at least five among their 3x3 pixels."""
    padded = functional.pad(pixels.view(torch.uint8), (1, 1, 1, 1))
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return pixels & (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:] >= 5)


def dilated(pixels: Tensor, radius: int) -> Tensor:
    """From (B, H, W) flags to those of sites that have a flagged pixel within `radius` sites."""
    if pays_by_the_operation(pixels):
        return functional.max_pool2d(pixels.half(), 2 + 4 * radius, 2, 2 * radius) > 0
    flags = pixels[:, 0::2] | pixels[:, 1::2]
    flags = flags.view(torch.int16) != 0
    for axis, padding in ((1, (0, 0, radius, radius)), (2, (radius, radius))):
        padded, length = functional.pad(flags, padding), flags.shape[axis]
        for shift in range(2 * radius + 1):
            flags = flags | padded.narrow(axis, shift, length)
    return flags


class Sites:
    """The active sites of a batch, numbered in order. Number `len(sites)` stands for every inactive one."""

    BORDER = 8

    def __init__(self, active: Tensor) -> None:
        self.window, self.y, self.x = active.nonzero().T
        batch, height, width = active.shape
        shape = batch, height + 2 * self.BORDER, width + 2 * self.BORDER
        self._numbers = torch.full(shape, len(self), dtype=torch.int32, device=active.device)
        self._indices = self._index(self.window, self.y, self.x)
        self._numbers.view(-1)[self._indices] = torch.arange(
            len(self), dtype=torch.int32, device=active.device
        )
        self._neighbours: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.window)

    def _index(self, window: Tensor, y: Tensor, x: Tensor) -> Tensor:
        _, height, width = self._numbers.shape
        return x.add(y, alpha=width).add(window, alpha=height * width) + self.BORDER * (width + 1)

    def number(self, window: Tensor, y: Tensor, x: Tensor) -> Tensor:
        """The numbers of the sites at these positions, which may be up to BORDER outside the image."""
        return self._numbers.take(self._index(window, y, x)).long()

    def centres(self, site: Tensor, slot: Tensor) -> Tensor:
        """(N, 2): the middle of the pixel that each slot of these sites stands for."""
        middles = constant(((0.5, 0.5), (1.5, 0.5), (0.5, 1.5), (1.5, 1.5)), site.device)
        return middles[slot % 4].add_(torch.stack([self.x, self.y], dim=1)[site], alpha=2)

    def neighbours(self, dilation: int) -> Tensor:
        """(N, 9): the numbers of the sites under a 3x3 kernel."""
        if dilation not in self._neighbours:
            steps, width = (-dilation, 0, dilation), self._numbers.shape[2]
            kernel = constant(tuple(y * width + x for y in steps for x in steps), self.window.device)
            self._neighbours[dilation] = self._numbers.take(self._indices[:, None] + kernel)
        return self._neighbours[dilation]
