"""The JDT's sparse CenterNet: a centre heat map for each frame, a regression head, and their losses."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_linear_bn_weights

from orbitrack.models.base import Distil, Network, Schedule
from orbitrack.models.dense import SIMULATED_TILING, motion_planes, zoomed
from orbitrack.models.heatmaps import focal_loss, gaussian_peaks
from orbitrack.models.jdt.kernels import FusedWindows
from orbitrack.models.jdt.motion import FEATURES, WINDOW, PyramidLevel, Sites, TemporalWindows
from orbitrack.models.quantised import QuantisedRows
from orbitrack.models.samples import (
    CENTRE,
    FRAME,
    IGNORE,
    LABEL,
    OFFSET,
    SIZE,
    Sample,
    all_boxes,
    random_crops,
)
from orbitrack.ops.quantised import QuantisedKernel
from orbitrack.ops.tensors import autocast, constant, fastest_dtype, in_batches, joined, pays_by_the_operation
from orbitrack.preprocess.background import NOISE_REACH
from orbitrack.preprocess.clips import Clip
from orbitrack.types import Floats

DISPLACEMENT_UNIT = 0.1
"""Displacements d are predicted as asinh(d / unit): finely for a creeping ship, and far enough for a jet."""
CROP = 96
"""The side of a training sample, in the level's pixels."""
SITES_PER_SAMPLE = 625
"""A batch is measured in sites, since masks differ in size. A batch of 16 is 10,000 of them."""
CRAFT_WEIGHT = 2.0
"""In the loss, where vehicles outnumber ships and aircraft, which would otherwise be neglected."""
MAX_FINE_LENGTH, MIN_COARSE_LENGTH = 18, 14
"""Clip pixels: the objects that each level is trained to find."""
MIN_SPEED = 0.045
"""Clip pixels a frame. Anything slower is as good as parked."""


def for_level(boxes: Floats, lengths: Floats, downsample: int) -> Floats:
    """The boxes that a level learns from. It ignores those just outside its range, or not seen to move."""
    lengths, boxes = lengths * downsample, boxes.copy()
    excess, slack = (lengths - MAX_FINE_LENGTH, 5) if downsample == 1 else (MIN_COARSE_LENGTH - lengths, 4)
    boxes[(excess >= 0) | ~(np.hypot(*boxes[:, OFFSET].T) * downsample > MIN_SPEED), IGNORE] = 1
    return boxes[excess < slack]


def _gathered(rows: Tensor, neighbours: Tensor) -> Iterator[Tensor]:
    """Batches of (n, 9 * channels): each site's neighbourhood, with zeros for inactive sites."""
    padded = functional.pad(rows, (0, 0, 0, 1))
    for batch in in_batches(neighbours):
        yield padded.index_select(0, batch.flatten()).view(len(batch), 9 * rows.shape[1])


class _Convolve(torch.autograd.Function):
    """Autograd would scatter the gradient, slowly. Adjacency is symmetric, so it can be gathered instead."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight, neighbours)
        return joined([functional.linear(batch, weight) for batch in _gathered(rows, neighbours)])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        rows, weight, neighbours = ctx.saved_tensors
        outputs, inputs = len(weight), rows.shape[1]
        mirrored = weight.view(outputs, 9, inputs).flip(1).transpose(0, 1).reshape(9 * outputs, inputs)
        of_rows, of_mirrored, start = [], torch.zeros_like(mirrored, dtype=torch.float32), 0
        for batch in _gathered(gradients[0], neighbours):
            of_rows.append(batch @ mirrored)
            of_mirrored += batch.T @ rows[start : start + len(batch)]
            start += len(batch)
        of_weight = of_mirrored.view(9, outputs, inputs).transpose(0, 1).flip(1).reshape(outputs, -1)
        return torch.cat(of_rows), of_weight.to(weight.dtype), None


class SparseConvolution(nn.Module):
    """A submanifold 3x3 convolution (Graham et al., 2018): it reads and writes only active sites."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, 9 * inputs) / (9 * inputs) ** 0.5)

    def forward(self, rows: Tensor, neighbours: Tensor) -> Tensor:
        convolved: Tensor = _Convolve.apply(rows, self.weight.to(rows.dtype), neighbours)  # type: ignore[no-untyped-call]
        return convolved


class Regression(NamedTuple):
    """What is predicted at a peak. Lengths are in the level's pixels."""

    offset: Tensor
    """From the middle of the heat map's pixel to the object's centre."""
    log_size: Tensor
    asinh_displacement: Tensor
    label_logits: Tensor

    @property
    def displacement(self) -> Tensor:
        """To where the object was one frame earlier."""
        return self.asinh_displacement.sinh() * DISPLACEMENT_UNIT


def slot_of(frame: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return frame * 4 + y % 2 * 2 + x % 2


@cache
def _around(slots: int) -> tuple[Any, ...]:
    """(2, slots, 9): the neighbouring site and its slot, for the 3x3 pixels around each slot."""
    slot, step = torch.arange(slots)[:, None], torch.arange(9)
    x, y = slot % 2 + step % 3 - 1, slot // 2 % 2 + step // 3 - 1
    tables = (y // 2 + 1) * 3 + x // 2 + 1, slot_of(slot // 4, y, x)
    return tuple(tuple(map(tuple, table.tolist())) for table in tables)


def _with_neighbours(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The logits with a row for inactive sites, and the tables of `_around`."""
    padded = functional.pad(logits, (0, 0, 0, 1), value=-torch.inf)
    return padded, constant(_around(logits.shape[1]), logits.device)


def _are_tops(logits: Tensor, sites: Sites) -> Tensor:
    """Which slots are the highest of their 3x3 pixels. Of equal values argmax takes one, the first."""
    padded, (tap, its_slot) = _with_neighbours(logits)
    return (
        joined([padded[batch][:, tap, its_slot].argmax(2) for batch in in_batches(sites.neighbours(1))]) == 4
    )


def padded_to_crop(clip: Clip) -> Clip:
    """With no data to the right and below, if it is smaller than a training sample."""
    short_y, short_x = (max(CROP - side, 0) for side in clip.images.shape[1:])
    return replace(clip, images=functional.pad(clip.images, (0, short_x, 0, short_y)))


class SparseNetwork(Network):
    """A CenterNet's heads and losses, on sites. A site has a slot for each of its pixels in each frame."""

    convolutions: nn.ModuleList

    def __init__(self, width: int, frames: int, labels: Sequence[str]) -> None:
        super().__init__()
        self._vehicle = labels.index("vehicle") if "vehicle" in labels else -1
        self.neck = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(inplace=True))
        self.heat = nn.Linear(2 * width, 4 * frames)
        # Nearly every pixel is empty, and starting there spares the first steps.
        nn.init.constant_(self.heat.bias, -4)
        self.slots = nn.Embedding(4 * frames, 2 * width)
        self.site_to_peak = nn.Linear(2 * width, 2 * width)
        self.peak = nn.Sequential(nn.ReLU(), nn.Linear(2 * width, 2 * width), nn.ReLU())
        self.detail = nn.Linear(2 * width, 6 + len(labels))

    def for_inference(self, device: str) -> Self:
        if device == "cpu" and QuantisedKernel.suits(self.heat.in_features, self.heat.in_features // 2):
            with torch.no_grad():
                self.quantise()
        else:
            self.convolutions.to(fastest_dtype(torch.device(device).type))
        return super().for_inference(device)

    def quantise(self) -> None:
        """Switch to the layers that are quickest on a CPU."""
        for index, layer in enumerate(self.convolutions):
            self.convolutions[index] = QuantisedRows(layer.get_parameter("weight"), 9)

    def find(self, clip: Clip, min_score: float) -> dict[str, Tensor] | None:
        """The columns of `Detections`, from a clip at its input's resolution. None if nothing changes.

        There may be rows under `min_score` too.
        """
        raise NotImplementedError

    def margin(self, clip: Clip) -> int:
        """How many of its input's pixels around the clip's core can change what it finds there."""
        raise NotImplementedError

    @staticmethod
    def peaks(logits: Tensor, sites: Sites, min_score: float) -> tuple[Tensor, Tensor]:
        """The site and slot of each heat value that is high enough, and the highest of its 3x3 pixels."""
        is_high = logits > math.log(min_score / (1 - min_score))
        if pays_by_the_operation(logits):
            site, slot = (is_high & _are_tops(logits, sites)).nonzero().T
            return site, slot
        site, slot = is_high.nonzero().T
        padded, (tap, its_slot) = _with_neighbours(logits)
        is_peak = padded[sites.neighbours(1)[site[:, None], tap[slot]], its_slot[slot]].argmax(1) == 4
        return site[is_peak], slot[is_peak]

    def regress(self, features: Tensor, slots: Tensor) -> Regression:
        with autocast(features):
            hidden = self.peak(self.site_to_peak(features) + self.slots(slots))
        return Regression(*self.detail(hidden.float()).tensor_split([2, 4, 6], dim=1))

    def fine_tuning_schedule(self, scale: str) -> Schedule:
        # Simulated scenes are mixed in, so that what the labels lack is not forgotten.
        return replace(self.schedule(scale, labelled=True), epochs=4, scenes=25)

    def select(self, boxes: Floats) -> Floats:
        return for_level(boxes, boxes[:, SIZE].max(1), self.downsample)

    def _tracking_losses(
        self, logits: Tensor, features: Tensor, sites: Sites, boxes: Tensor, window: Tensor
    ) -> dict[str, Tensor]:
        """`window` says which of the batch each box belongs to."""
        peaks = gaussian_peaks(boxes[:, CENTRE], (boxes[:, SIZE].amax(1) / 11).clamp(0.65, 2), CROP)
        site = sites.number(window[peaks.box], peaks.y // 2, peaks.x // 2)
        truth, active = boxes[peaks.box], site < len(sites)
        slot = slot_of(truth[:, FRAME].long(), peaks.y, peaks.x)
        index, counted = (site * self.heat.out_features + slot) * active, active & (truth[:, IGNORE] == 0)
        target, ignored = (
            peaks.rasterised(index, len(logits), rows) for rows in (counted, active & ~counted)
        )
        is_craft = (truth[:, LABEL] != self._vehicle) & (boxes[:, LABEL] == self._vehicle).any()
        emphasis = 1 + (CRAFT_WEIGHT - 1) * (is_craft & active)
        heat = focal_loss(logits, target, ignored, soft=True)
        heat = heat * torch.ones_like(target).scatter_reduce(0, index, emphasis, "amax")
        # The constant keeps a batch with few objects from weighing too much.
        objects = (counted & (peaks.heat == 1)).sum() + 20

        # The regression is learnt wherever a peak might fall, for the object whose heat is highest there.
        positive = counted & (peaks.heat > 0.45) & (peaks.heat >= target[index])
        truth, predicted = truth[positive], self.regress(features[site[positive]], slot[positive])
        moved = (truth[:, OFFSET] / DISPLACEMENT_UNIT).asinh()
        errors = {
            "centre": (predicted.offset - peaks.offset[positive]).abs().sum(1),
            "size": (predicted.log_size - truth[:, SIZE].log()).abs().sum(1),
            "offset": (predicted.asinh_displacement - moved).abs().sum(1),
            "label": functional.cross_entropy(
                predicted.label_logits, truth[:, LABEL].long(), reduction="none"
            ),
        }
        weights = (peaks.heat * emphasis)[positive]
        weights = weights / (weights.sum() + 20) / 3
        return {"heat": heat.sum() / objects} | {
            name: (error * weights).sum() for name, error in errors.items()
        }


class SparseCenterNet(SparseNetwork):
    """Finds the objects of a whole temporal window in one pass."""

    def __init__(self, level: PyramidLevel, labels: Sequence[str]) -> None:
        super().__init__(level.width, WINDOW, labels)
        self.level, self.downsample = level, level.shrink
        # A teacher knows nothing of what the coarse level looks for.
        self.student_width = 2 * level.width if level.shrink == 1 else None
        self.dilations, width = (1, *level.dilations), level.width
        widths = [FEATURES] + [width] * len(level.dilations)
        self.convolutions = nn.ModuleList(SparseConvolution(inputs, width) for inputs in widths)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in widths)
        self.quantised = nn.ModuleList()
        """The same layers for inference on a CPU."""

    def quantise(self) -> None:
        for convolve, norm in zip(self.convolutions, self.norms, strict=True):
            assert isinstance(convolve, SparseConvolution)
            assert isinstance(norm, nn.BatchNorm1d)
            mean, variance = map(norm.get_buffer, ("running_mean", "running_var"))
            weight, bias = fuse_linear_bn_weights(
                convolve.weight, None, mean, variance, norm.eps, norm.weight, norm.bias
            )
            self.quantised.append(QuantisedRows(weight, 9, bias, relu=True))
        for linear, relu in (self.neck[0], True), (self.heat, False):
            assert isinstance(linear, nn.Linear)
            self.quantised.append(QuantisedRows(linear.weight, 1, linear.bias, relu))

    def forward(self, inputs: Tensor, sites: Sites) -> tuple[Tensor, Tensor]:
        """(N, 4 WINDOW) heat logits, and (N, C) features to pass to `regress`."""
        if self.quantised:
            *convolutions, neck, heat = self.quantised
            for depth, convolve in enumerate(convolutions):
                inputs = convolve(inputs, sites.neighbours(self.dilations[depth]), inputs if depth else None)
            features = neck(inputs)
            return heat(features), features
        rows = inputs.to(fastest_dtype(inputs.device.type))
        for depth, (convolve, norm) in enumerate(zip(self.convolutions, self.norms, strict=True)):
            change = norm(convolve(rows, sites.neighbours(self.dilations[depth])))
            rows = (change + rows if depth else change).relu_()
        with autocast(rows):
            features = self.neck(rows)
            return self.heat(features).float(), features

    def find(self, clip: Clip, min_score: float) -> dict[str, Tensor] | None:
        windows = FusedWindows(clip, self.level) if self.quantised else TemporalWindows.of(clip, self.level)
        active, reach = windows.motion_mask(self.level), sum(self.dilations) + 2
        left, top, width, height = (n // 2 for n in clip.core)
        needed = torch.zeros_like(active[0])
        needed[max(top - reach, 0) : top + height + reach, max(left - reach, 0) : left + width + reach] = True
        if not len(sites := Sites(active & needed)):
            return None
        logits, features = self(windows.features(sites), sites)
        if pays_by_the_operation(logits):
            # Counting the peaks would be a wait. Even full lanes have far fewer of them than of sites.
            heat, index = logits.where(_are_tops(logits, sites), -torch.inf).flatten().topk(len(sites))
            site, slot = index // logits.shape[1], index % logits.shape[1]
        else:
            site, slot = self.peaks(logits, sites, min_score)
            heat = logits[site, slot]
        predicted = self.regress(features[site], slot)
        return {
            "frame": (clip.frames.start + sites.window[site] * WINDOW + slot // 4).int(),
            "centre": sites.centres(site, slot) + predicted.offset,
            "size": predicted.log_size.exp(),
            "score": heat.sigmoid(),
            "label": predicted.label_logits.argmax(1).int(),
            "offset": predicted.displacement,
        }

    def margin(self, clip: Clip) -> int:
        return 2 * (sum(self.dilations) + 2 + self.level.gate_radius) + NOISE_REACH

    def distant_frames(self, block: range, frame_count: int) -> Iterable[int]:
        return chain(*self.level.distant_frames(block, frame_count))

    def schedule(self, scale: str, labelled: bool) -> Schedule:
        epochs = 26 if self.downsample == 1 else 10
        return Schedule(epochs, "muon", 4e-3, scenes=200, repeats=8, max_gradient_norm=2, weight_decay=0.01)

    def hidden_weights(self) -> list[Tensor]:
        return list(self.convolutions.parameters())

    def samples(self, clip: Clip, boxes: Tensor, rng: Generator) -> list[Sample]:
        """Crops of each window. Their maps are its layers, noise, brightness and motion mask."""
        windows, crops = TemporalWindows.of(padded_to_crop(clip), self.level), list[Sample]()
        maps = windows.layers, windows.noise, windows.brightness, windows.motion_mask(self.level)
        for index, first in enumerate(clip.frames[::WINDOW]):
            own = boxes[(boxes[:, FRAME] >= first) & (boxes[:, FRAME] < first + WINDOW)]
            own[:, FRAME] -= first
            crops += random_crops(Sample(tuple(each[index] for each in maps), own), CROP, rng)
        # Batch normalisation needs two sites.
        return [sample for sample in crops if sample.maps[-1].sum() > 1]

    def cost(self, sample: Sample) -> float:
        return int(sample.maps[-1].sum()) / SITES_PER_SAMPLE

    def losses(self, samples: list[Sample], distil: Distil | None = None) -> dict[str, Tensor]:
        by_kind = zip(*(sample.maps for sample in samples), strict=True)
        layers, noise, brightness, mask = (torch.stack(maps).to(self.device) for maps in by_kind)
        windows, sites = TemporalWindows(layers, noise, brightness), Sites(mask)
        logits, features = self(windows.features(sites), sites)
        losses = self._tracking_losses(logits.flatten(), features, sites, *all_boxes(samples, self.device))
        return losses | ({"distillation": _distilled(distil, windows, sites, features)} if distil else {})


def _distilled(distil: Distil, windows: TemporalWindows, sites: Sites, features: Tensor) -> Tensor:
    """The teacher sees one tile of each window's middle frame, since more would cost more than the student.

    The tile is the top-left one, which each orientation of a sample fills with another corner.
    """
    side, half = SIMULATED_TILING.side, SIMULATED_TILING.side // 2
    corners = (
        windows.layers[..., :side, :side],
        windows.noise[:, :half, :half],
        windows.brightness[:, :half, :half],
    )
    planes = [next(islice(motion_planes(*each), WINDOW // 2, None)) for each in zip(*corners, strict=True)]
    steps = torch.arange(half, device=features.device)
    numbers = sites.number(
        torch.arange(len(planes), device=steps.device)[:, None, None], steps[:, None], steps
    )
    maps = functional.embedding(numbers, functional.pad(features, (0, 0, 0, 1))).permute(0, 3, 1, 2)
    return distil(
        zoomed(torch.stack(planes), SIMULATED_TILING.size), maps, (numbers < len(sites)).float()[:, None]
    )
