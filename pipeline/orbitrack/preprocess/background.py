"""What the ground looks like with nothing moving on it, and how much it flickers."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from orbitrack.ops.tensors import constant, pays_by_the_operation
from orbitrack.preprocess.kernels import order_statistics

NOISE_FLOOR = 0.6
"""Grey levels: rounding to bytes leaves about this much."""
NOISE_REACH = 16
"""Pixels around a point that its noise and brightness depend on."""


@cache
def _comparisons(count: int) -> list[tuple[int, int]]:
    """Batcher's merge exchange: compare-and-swap pairs that sort any `count` values (Knuth, 5.2.2 M)."""
    pairs, top = [], 1 << max(count - 1, 1).bit_length() - 1
    part = top
    while part:
        merge, remainder, distance = top, 0, part
        while distance:
            pairs += [(i, i + distance) for i in range(count - distance) if i & part == remainder]
            distance, merge, remainder = merge - part, merge // 2, part
        part //= 2
    return pairs


def sort_images(images: Tensor) -> Tensor:
    """Sort (N, H, W) along N. Whole-image minima and maxima are many times faster than `torch.sort`."""
    layers = list(images)
    for low, high in _comparisons(len(layers)):
        layers[low], layers[high] = (
            torch.minimum(layers[low], layers[high]),
            torch.maximum(layers[low], layers[high]),
        )
    return torch.stack(layers)


def quartiles(samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Along N, of (N, H, W) bytes in which 0 is no data. They are 0 where under three samples have any."""
    if pays_by_the_operation(samples):
        ranks = constant(_ranks(len(samples)), samples.device)[(samples == 0).sum(0)]
        lower, median, upper = samples.sort(0).values.gather(0, ranks.movedim(-1, 0))
        return lower, median, upper
    tables = np.array(_comparisons(len(samples)), np.intp).reshape(-1, 2), np.array(_ranks(len(samples)))
    found = order_statistics(np.ascontiguousarray(samples.cpu()), *tables)
    lower, median, upper = torch.from_numpy(found).to(samples.device)
    return lower, median, upper


@cache
def _ranks(count: int) -> tuple[tuple[int, ...], ...]:
    """The quartiles' places, by the number of missing samples. Those sort first, so place 0 gives no data."""
    return tuple(
        tuple((missing + (count - missing - 1) * quarter // 4 + (quarter == 3)) for quarter in (1, 2, 3))
        if count - missing >= 3 or not missing
        else (0, 0, 0)
        for missing in range(count + 1)
    )


def enlarged(images: Tensor, factor: int) -> Tensor:
    """Nearest-neighbour upsampling of the last two axes."""
    return images.repeat_interleave(factor, -1).repeat_interleave(factor, -2)


def _local_means(values: Tensor, weights: Tensor) -> Tensor:
    """Weighted means of (N, H, W) over squares of about 20 pixels, at half the resolution."""
    pooled = functional.avg_pool2d(torch.cat([values * weights, weights])[None], 4)
    pooled = functional.avg_pool2d(functional.avg_pool2d(pooled, (5, 1), 1, (2, 0)), (1, 5), 1, (0, 2))[0]
    totals, counts = pooled.chunk(2)
    return enlarged(totals / (counts + 1e-6), 2)


@dataclass(frozen=True)
class Background:
    """Per-pixel statistics over time of a stack of stabilised frames."""

    median: Tensor
    """(H, W) uint8. It is 0 where too few samples had data."""
    iqr: Tensor
    """(H, W) uint8: the interquartile range of the samples."""
    noise: Tensor
    """(H/2, W/2): exp(mean(log(iqr + NOISE_FLOOR))) over about 20 pixels."""
    brightness: Tensor
    """(H/2, W/2): the mean of `median` over the same square."""

    @classmethod
    def of(cls, samples: Tensor) -> Self:
        """From (N, H, W) bytes in which 0 is no data. H and W are multiples of 4."""
        lower, median, upper = quartiles(samples)
        iqr = upper - lower
        known = median.clamp(max=1).float()
        # A geometric mean, since passing traffic inflates a few IQRs. Saturated roofs count little.
        weights = torch.stack([known * (iqr.clamp(max=1) + 0.2), known])
        log_noise, brightness = _local_means(
            torch.stack([(iqr + NOISE_FLOOR).log(), median.float()]), weights
        )
        return cls(median, iqr, log_noise.exp(), brightness)
