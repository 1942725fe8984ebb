"""Layers that stand in for trained ones on a CPU, and convolve in 16-bit integers."""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from orbitrack.models.hb_yolo.resnet import BasicBlock
from orbitrack.models.layers import Conv
from orbitrack.ops.quantised import QuantisedKernel
from orbitrack.ops.winograd import WinogradKernel


def _floats(tensor: Tensor) -> NDArray[np.float32]:
    return tensor.detach().float().numpy()


class QuantisedRows(nn.Module):
    """A sparse convolution or a linear layer, with any norm, residual and ReLU that follow it."""

    def __init__(self, weight: Tensor, taps: int, bias: Tensor | None = None, relu: bool = False) -> None:
        """`weight` is (outputs, taps * inputs)."""
        super().__init__()
        bias = torch.zeros(len(weight)) if bias is None else bias
        self._kernel = QuantisedKernel.of(_floats(weight).reshape(len(weight), taps, -1), _floats(bias))
        self._relu = relu

    def forward(
        self, rows: Tensor, neighbours: Tensor | None = None, residual: Tensor | None = None
    ) -> Tensor:
        table = np.arange(len(rows), dtype=np.int32)[:, None] if neighbours is None else neighbours.numpy()
        added = None if residual is None else _floats(residual)
        return torch.from_numpy(self._kernel(_floats(rows), table, added, self._relu))


@lru_cache(maxsize=256)
def _dense_neighbours(shape: tuple[int, ...], side: int, stride: int) -> NDArray[np.int32]:
    """(M, side²): the pixel of (B, H, W) under each tap, or the number of pixels where it is padding."""
    numbers, padding = np.arange(np.prod(shape), dtype=np.int32).reshape(shape), ((side - 1) // 2, side // 2)
    padded = np.pad(numbers, [(0, 0), padding, padding], constant_values=numbers.size)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (1, 2))[:, ::stride, ::stride]
    return windows.copy().reshape(-1, side**2)


class QuantisedConv(nn.Module):
    """A folded `Conv`. Its maps are float32, and channels last in memory."""

    def __init__(self, layer: Conv, relu: bool = False) -> None:
        super().__init__()
        convolution = layer.convolution
        assert convolution.bias is not None
        (outputs, inputs, side, _), self._stride = convolution.weight.shape, convolution.stride[0]
        is_winograd = (side, self._stride) == (3, 1) and WinogradKernel.suits(inputs, outputs)
        weights = _floats(convolution.weight).transpose(0, 2, 3, 1).reshape(outputs, -1, inputs)
        self._kernel = (WinogradKernel if is_winograd else QuantisedKernel).of(
            weights, _floats(convolution.bias)
        )
        self._window = (4, 2) if is_winograd else (side, self._stride)
        self._relu = relu or isinstance(layer.activation, nn.ReLU)
        self.activation = nn.Identity() if self._relu else layer.activation

    def forward(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        def as_rows(maps: Tensor) -> NDArray[np.float32]:
            return _floats(maps).transpose(0, 2, 3, 1).reshape(-1, maps.shape[1])

        count, _, height, width = maps.shape
        table = _dense_neighbours((count, height, width), *self._window)
        rows = self._kernel(as_rows(maps), table, None if residual is None else as_rows(residual), self._relu)
        convolved = rows.reshape(count, -(-height // self._stride), -(-width // self._stride), -1)
        activated: Tensor = self.activation(torch.from_numpy(convolved.transpose(0, 3, 1, 2)))
        return activated


class QuantisedBlock(nn.Module):
    """A folded `BasicBlock`."""

    def __init__(self, block: BasicBlock) -> None:
        super().__init__()
        self.first, self.second = QuantisedConv(block.first), QuantisedConv(block.second, relu=True)
        self.shortcut = quantised(block.shortcut)

    def forward(self, maps: Tensor) -> Tensor:
        summed: Tensor = self.second(self.first(maps), self.shortcut(maps))
        return summed


def quantised(module: nn.Module) -> nn.Module:
    """A folded module, with every convolution in it replaced that has channels enough to gain by it."""
    if isinstance(module, BasicBlock):
        return QuantisedBlock(module)
    if isinstance(module, Conv) and QuantisedKernel.suits(*module.convolution.weight.shape[1::-1]):
        return QuantisedConv(module)
    for name, child in module.named_children():
        module.register_module(name, quantised(child))
    return module
