"""Layers that the dense networks share."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_weights


class Foldable(nn.Module):
    def fold(self) -> None:
        """Become a cheaper module that gives the same results, and can no longer be trained."""
        raise NotImplementedError


class Conv(Foldable):
    """Convolution, batch normalisation and an activation. With the default SiLU it is YOLOv7's CBS."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, then: type[nn.Module] = nn.SiLU
    ) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)
        self.activation = then(inplace=True)

    def forward(self, maps: Tensor) -> Tensor:
        activated: Tensor = self.activation(self.norm(self.convolution(maps)))
        return activated

    def fold(self) -> None:
        if isinstance(self.norm, nn.BatchNorm2d):
            layer, norm = self.convolution, self.norm
            mean, variance = map(norm.get_buffer, ("running_mean", "running_var"))
            layer.weight, layer.bias = fuse_conv_bn_weights(
                layer.weight, None, mean, variance, norm.eps, norm.weight, norm.bias
            )
            self.norm = nn.Identity()


class DoublingConv(nn.Module):
    """A folded 3x3 `Conv` of stride 2, which also reads maps that are yet to be doubled in size.

    Bilinear doubling is linear, so the two are one 3x3 convolution of stride 1, except at the very edge.
    """

    def __init__(self, layer: Conv, size: int) -> None:
        """`size` is that of doubled maps."""
        super().__init__()
        self.layer, self.direct, self._size = layer, deepcopy(layer), size
        convolution = self.direct.convolution
        # Each row makes one of the three doubled pixels under the kernel from the three pixels around it.
        shares = convolution.weight.new_tensor([[3, 1, 0], [1, 3, 0], [0, 3, 1]]) / 4
        convolution.weight.data, convolution.stride = shares.T @ convolution.weight.data @ shares, (1, 1)

    def forward(self, maps: Tensor) -> Tensor:
        convolved: Tensor = (self.layer if maps.shape[-1] == self._size else self.direct)(maps)
        return convolved


class Output(nn.Linear):
    """A last 1x1 convolution, channels last. It stays in float32, since bfloat16 would round positions."""

    def forward(self, maps: Tensor) -> Tensor:
        with torch.autocast(maps.device.type, enabled=False):
            return functional.linear(maps.permute(0, 2, 3, 1).float(), self.weight, self.bias)
