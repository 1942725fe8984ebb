"""A 3x3 convolution that computes only at active sites, as a gather and a matrix product."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from orbitrack.vision.batches import in_batches


def _gathered(rows: Tensor, neighbours: Tensor) -> Iterator[Tensor]:
    """Batches of (n, 9 * channels): each site's neighbourhood, with zeros for inactive sites."""
    padded = functional.pad(rows, (0, 0, 0, 1))
    for batch in in_batches(neighbours):
        yield padded.index_select(0, batch.flatten()).view(len(batch), 9 * rows.shape[1])


class _Convolve(torch.autograd.Function):
    """Autograd would scatter the gradient, slowly. Being neighbours is mutual, so it can be gathered."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight, neighbours)
        return torch.cat([functional.linear(batch, weight) for batch in _gathered(rows, neighbours)])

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
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, 9 * inputs) / (9 * inputs) ** 0.5)

    def forward(self, rows: Tensor, neighbours: Tensor) -> Tensor:
        convolved: Tensor = _Convolve.apply(rows, self.weight.to(rows.dtype), neighbours)  # type: ignore[no-untyped-call]
        return convolved
