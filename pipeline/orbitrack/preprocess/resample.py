"""Resamples frames onto the keyframe's grid, as bytes: 1 to 255 is brightness and 0 is no data.

Numba or OpenCV does it on the device "cpu", and torch on any other.
The device "cpu:0" rehearses a GPU's path on CPU tensors.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from orbitrack.ops.affine import has_perspective, index_map, translation
from orbitrack.ops.tensors import batch_size, in_batches, joined, pays_by_the_operation
from orbitrack.preprocess.kernels import square_means, warp_to_half
from orbitrack.preprocess.masks import PreparedFrame
from orbitrack.types import Floats

BATCH_PIXELS = 2**19
"""Pixels that torch writes at once, times the device's batch factor. Each takes about 50 bytes meanwhile."""
MAX_SLIDE = 0.05
"""How far from two pixels to the right a step along the grid may lead, for `warp_to_half` to be quicker."""


class Uploaded(NamedTuple):
    """A frame on a device, still in its own number type."""

    pixels: Tensor
    valid: Tensor | None


class Warp(NamedTuple):
    """A frame's place on the grid, and its exposure: the grid holds `gain * pixel + bias`."""

    to_frame: Floats
    """From the grid's pixels."""
    gain: float
    bias: float


def placed(frame: PreparedFrame, device: str) -> PreparedFrame | Uploaded:
    """A frame in the form that `resampled` takes on this device."""
    if device == "cpu":
        return frame
    return Uploaded(
        _upload(frame.pixels, device), None if frame.valid is None else _upload(frame.valid, device)
    )


def on_host(frame: PreparedFrame | Uploaded) -> PreparedFrame:
    """The inverse of `placed`."""
    if isinstance(frame, PreparedFrame):
        return frame
    return PreparedFrame(
        frame.pixels.cpu().numpy(), None if frame.valid is None else frame.valid.cpu().numpy()
    )


def resampled(
    frames: Iterator[Any], warps: Mapping[int, Warp], shape: tuple[int, int, int], device: str
) -> Tensor:
    """A stack of images. Each row that `warps` names takes the next `placed` frame, and the rest are 0."""
    if device == "cpu":
        images = np.zeros(shape, np.uint8)  # In huge pages, which torch doesn't ask for.
        for (row, warp), frame in zip(warps.items(), frames, strict=True):
            resample_on_cpu(frame, warp, images[row])
        return torch.from_numpy(images)
    stack, rows = torch.zeros(shape, dtype=torch.uint8, device=device), iter(warps)
    for first in frames:
        each = max(first.pixels.numel() // 4, shape[1] * shape[2])
        batch = [first, *islice(frames, max(batch_size(BATCH_PIXELS, stack.device) // each - 1, 0))]
        filled = list(islice(rows, len(batch)))
        stack[filled] = resample_with_torch(batch, [warps[row] for row in filled], shape[1:])
    return stack


@lru_cache(maxsize=1)
def _all_valid(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    return np.full(shape, 255, np.uint8)


def warp_image(
    image: NDArray[Any], to_image: Floats, shape: tuple[int, ...], interpolation: int, border: int
) -> NDArray[Any]:
    """An image on a grid of `shape`, given the map from the grid's pixels to the image's."""
    size, flags = (shape[1], shape[0]), interpolation | cv2.WARP_INVERSE_MAP
    if has_perspective(to_image):
        matrix = translation(-0.5, -0.5) @ to_image @ translation(0.5, 0.5)
        return cv2.warpPerspective(image, matrix, size, flags=flags, borderMode=border)
    return cv2.warpAffine(image, index_map(to_image), size, flags=flags, borderMode=border)


def resample_on_cpu(frame: PreparedFrame, warp: Warp, out: NDArray[np.uint8]) -> None:
    slide = np.abs(warp.to_frame[:2, 0] - (2, 0)).max()
    if (
        slide > MAX_SLIDE
        or has_perspective(warp.to_frame)
        or frame.pixels.dtype.kind == "f"
        or min(frame.pixels.shape) < 2
    ):
        resample_with_opencv(frame, warp, out)
        return
    warp_to_half(frame.pixels, index_map(warp.to_frame), float(warp.gain), float(warp.bias), out)
    if frame.valid is not None:
        out &= warp_image(frame.valid, warp.to_frame, out.shape, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE)


def resample_with_opencv(frame: PreparedFrame, warp: Warp, out: NDArray[np.uint8]) -> None:
    warped = warp_image(frame.pixels, warp.to_frame, out.shape, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
    # clip(gain * x + bias, 1, 255) is computed as saturate(gain * x + bias - 1) + 1, since 0 means no data.
    exposed = cv2.addWeighted(warped, warp.gain, warped, 0, warp.bias - 1, dtype=cv2.CV_8U)
    valid = _all_valid(frame.pixels.shape) if frame.valid is None else frame.valid
    covered = warp_image(valid, warp.to_frame, out.shape, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
    np.bitwise_and(cv2.add(exposed, np.ones(1)), covered, out=out)


@cache
def _copying_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def _upload(array: NDArray[Any], device: str) -> Tensor:
    """Copy an array to a device. On a GPU the copy has its own stream, so it overlaps computation."""
    host = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if torch.device(device).type != "cuda":
        return host.to(device)
    with torch.cuda.stream(_copying_stream()):
        uploaded = host.pin_memory().to(device)
    # Or its memory could go to the next upload while a warp is still queued to read it.
    uploaded.record_stream(torch.cuda.current_stream())
    return uploaded


def resample_with_torch(frames: Sequence[Uploaded], warps: Sequence[Warp], shape: tuple[int, int]) -> Tensor:
    """(N, H, W) bytes. A grid too large for one batch is filled in bands of rows."""
    pixels = torch.stack([frame.pixels for frame in frames])[:, None].float()
    masks = {row: frame.valid for row, frame in enumerate(frames) if frame.valid is not None}
    valid = torch.stack(list(masks.values()))[:, None].float() if masks else None
    to_frames, gains, biases = map(np.array, zip(*warps, strict=True))
    to_unit_square = translation(-1, -1) @ np.diag([2 / pixels.shape[3], 2 / pixels.shape[2], 1])
    maps = pixels.new_tensor(to_unit_square @ to_frames)[:, None, None]
    gain, bias = pixels.new_tensor(np.array([gains, biases]))[..., None, None]
    ys, xs = (torch.arange(side, device=pixels.device) + 0.5 for side in shape)
    bands = []
    for band in ys.split(max(1, batch_size(BATCH_PIXELS, pixels.device) // (len(frames) * len(xs)))):
        # Not `affine_grid`, whose matrix product is off by tenths of a pixel if the caller allows TF32.
        points = maps[..., 0] * xs[:, None] + (maps[..., 1] * band[:, None, None] + maps[..., 2])
        grids = points[..., :2] / points[..., 2:]
        covered = (grids.abs() < 1).all(-1)
        if valid is not None:
            rows = list(masks)
            covered[rows] &= functional.grid_sample(valid, grids[rows], "nearest", "zeros", False)[:, 0] > 0
        warped = functional.grid_sample(pixels, grids, "bilinear", "border", False)[:, 0]
        if not frames[0].pixels.is_floating_point():
            warped.round_()  # As OpenCV does, or a few faint tracks would differ between devices.
        bands.append((warped.mul_(gain).add_(bias).round_().clamp_(1, 255) * covered).byte())
    return torch.cat(bands, dim=1)


def shrink(images: Tensor, factor: int) -> Tensor:
    """Average squares of pixels in (N, H, W) images. A square with any pixel missing is missing."""
    if not pays_by_the_operation(images):
        return torch.from_numpy(square_means(np.ascontiguousarray(images.cpu()), factor)).to(images.device)
    # A missing pixel drags its square's mean below zero.
    marked = (functional.threshold(batch.float(), 0, -255 * factor**2) for batch in in_batches(images, 4))
    return joined([functional.avg_pool2d(batch, factor).round_().clamp_(min=0).byte() for batch in marked])
