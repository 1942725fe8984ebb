"""Frames made ready for registration and resampling: masked and smoothed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from orbitrack.preprocess.kernels import blur_five
from orbitrack.types import Frame, Window

RINGING = 2
"""Grey levels by which a codec may move the pixels of a border of bytes."""

Mask = NDArray[np.uint8]
"""255 where a thing holds, and 0 elsewhere."""


@dataclass(frozen=True)
class PreparedFrame:
    """A smoothed frame and its nodata mask."""

    pixels: NDArray[Any]
    """uint8, uint16 or float32."""
    valid: Mask | None
    """None if there is data everywhere."""

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + (0 if self.valid is None else self.valid.nbytes)

    def crop(self, window: Window) -> "PreparedFrame":
        valid = None if self.valid is None else self.valid[window.slices].copy()
        return PreparedFrame(self.pixels[window.slices].copy(), valid)

    def shrunk(self, factor: int) -> "PreparedFrame":
        """The means of squares of pixels. A square holds data only if all of it does."""
        height, width = np.maximum(np.array(self.pixels.shape) // factor, 1)

        def means(image: NDArray[Any]) -> NDArray[Any]:
            return cv2.resize(
                image[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA
            )

        valid = None if self.valid is None else (means(self.valid) == 255).view(np.uint8) * np.uint8(255)
        return PreparedFrame(means(self.pixels), valid)

    def without(self, hidden: Mask) -> "PreparedFrame":
        return PreparedFrame(self.pixels, ~hidden if self.valid is None else self.valid & ~hidden)


def prepare(frame: Frame, cell: float) -> PreparedFrame:
    """Mask a frame's nodata, and smooth it so that it can be sampled every `cell` pixels without aliasing."""
    pixels, valid = frame.pixels, frame.valid
    if pixels.dtype not in (np.uint8, np.uint16):
        pixels = pixels.astype(np.float32)
        if not (finite := np.isfinite(pixels)).all():
            valid = finite if valid is None else valid & finite
    if valid is not None:
        pixels = np.where(valid, pixels, 0)
    if (inside := _within_border(pixels)) is not None:
        valid = inside if valid is None else valid & inside
        pixels = np.where(valid, pixels, 0)
    if pixels.dtype != np.uint8:
        pixels = _without_hot_pixels(pixels)
    pixels, radius = smoothed(pixels, cell), round(cell) if cell > 1 else 0
    if valid is None:
        return PreparedFrame(pixels, None)
    # Smoothing and interpolation both leak the missing pixels into their neighbours.
    leak = np.ones((2 * radius + 5,) * 2, np.uint8)
    return PreparedFrame(pixels, np.asarray(cv2.erode(valid.view(np.uint8) * np.uint8(255), leak), np.uint8))


def smoothed(pixels: NDArray[Any], cell: float) -> NDArray[Any]:
    """An image that can be sampled every `cell` pixels without aliasing."""
    if cell <= 1:
        return np.ascontiguousarray(pixels)
    side, sigma = 2 * round(cell) + 1, 0.45 * cell
    kernel = cv2.getGaussianKernel(side, sigma, cv2.CV_32F)
    if pixels.dtype.kind == "u" and side == 5 and pixels.ndim == 2 and min(pixels.shape) >= 3:
        outer, inner = np.rint(256 * kernel[:2, 0])
        weights = np.array([outer, inner, 256 - 2 * (outer + inner)], f"u{2 * pixels.itemsize}")
        return blur_five(np.ascontiguousarray(pixels), weights)
    if pixels.dtype == np.uint8:
        return cv2.GaussianBlur(pixels, (side, side), sigma)
    # `GaussianBlur` takes twice as long on 16 bits.
    return cv2.sepFilter2D(pixels, -1, kernel, kernel)


def _within_border(pixels: NDArray[Any]) -> NDArray[np.bool_] | None:
    """The data inside an untagged border of fill, such as 0, 65535 or -9999. None if there is no border.

    Night and black water are dark too, but they are noisy, or hold lights and ships, or meet the land along a
    soft and ragged line. Fill is one value, around one piece of data whose outline is convex or hard.
    """
    fill = _fill_value(pixels)
    if fill is None:
        return None
    ringing = RINGING if pixels.dtype == np.uint8 else 0
    data = ~np.asarray(cv2.inRange(pixels, np.array(fill - ringing), np.array(fill + ringing)), np.uint8)
    outlines, _ = cv2.findContours(data, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not outlines:
        return None
    outline = max(outlines, key=cv2.contourArea)
    area, inside = cv2.contourArea(outline), np.zeros_like(data)
    if area < 0.1 * pixels.size:
        return None
    cv2.drawContours(inside, [outline], 0, 255, cv2.FILLED)
    # Ringing reaches as far as a codec's block, and nothing else may disturb the fill.
    beyond = pixels[cv2.dilate(inside, np.ones((33, 33), np.uint8)) == 0]
    if beyond.size and (np.ptp(beyond) > 2 * ringing or (beyond == beyond[0]).mean() < 0.9):
        return None
    is_convex = area > 0.98 * cv2.contourArea(cv2.convexHull(outline))
    return inside > 0 if is_convex or _has_hard_edge(pixels, inside, fill) else None


def _fill_value(pixels: NDArray[Any]) -> float | None:
    """An extreme value that fills a fifth of one edge of the frame."""
    for edge in pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]:
        if pixels.dtype == np.uint8:
            counts = np.bincount(edge, minlength=256)
            for fill, count in (0.0, counts[: RINGING + 1].sum()), (255.0, counts[255]):
                if 5 * count >= len(edge):
                    return fill
        else:
            for value in edge.min(), edge.max():
                if 5 * np.count_nonzero(edge == value) >= len(edge) and value in cv2.minMaxLoc(pixels)[:2]:
                    return float(value)
    return None


def _has_hard_edge(pixels: NDArray[Any], inside: Mask, fill: float) -> bool:
    """Whether the data starts at full strength, which nothing seen through a lens does."""
    rim, deeper = (
        inside & ~np.asarray(cv2.erode(inside, np.ones((side, side), np.uint8)), np.uint8) for side in (3, 9)
    )
    first, usual = (abs(cv2.mean(pixels, ring)[0] - fill) for ring in (rim, deeper))
    return first > 0.8 * usual


def _without_hot_pixels(pixels: NDArray[Any]) -> NDArray[Any]:
    """Replace lone pixels far outside the frame's range, which smoothing would spread into bright spots."""
    lowest, highest, _, _ = cv2.minMaxLoc(pixels)
    sparse = np.sort(pixels[:: len(pixels) // 48 + 1, :: pixels.shape[1] // 48 + 1], axis=None)
    low, high = float(sparse[len(sparse) // 50]), float(sparse[-1 - len(sparse) // 50])
    slack = 4 * max(high - low, abs(high))
    if low - slack <= lowest and highest <= high + slack:
        return pixels
    outlying = ((pixels < low - slack) | (pixels > high + slack)).view(np.uint8)
    lone = outlying & (cv2.boxFilter(outlying, -1, (3, 3), normalize=False) < 4)
    return np.where(lone, cv2.medianBlur(pixels, 3), pixels)


def steadiest_edges(frames: Sequence[PreparedFrame], spacing: float) -> Mask:
    """The edges that change far less between frames than most do. Any overlay is among them.

    It needs no registration. The measure is the range of the detail over time, divided by its mean.
    """
    side = 2 * round(spacing) + 1
    details = np.array([_detail(frame.pixels, side + 2) for frame in frames])
    # Passing cloud fades an overlay's edges without moving them, so each frame gets the same local contrast.
    contrasts = [cv2.blur(np.abs(detail), (2 * side - 1,) * 2) + 1e-20 for detail in details]
    usual_contrast = sum(contrasts) / len(contrasts)
    for detail, contrast in zip(details, contrasts, strict=True):
        detail *= usual_contrast / contrast
    change, lasting = (
        cv2.blur(image, (side, side)) for image in (np.ptp(details, axis=0), np.abs(details.mean(0)))
    )
    some_change, some_lasting = change[::5, ::5], lasting[::5, ::5]
    changing = some_change >= np.quantile(some_change, 0.7)
    usual = np.median(some_change[changing] / (some_lasting[changing] + 1e-20))
    steady = (change < 0.4 * usual * lasting) & (lasting > np.median(some_lasting))
    return np.asarray(
        cv2.dilate(steady.view(np.uint8) * np.uint8(255), np.ones((side, side), np.uint8)), np.uint8
    )


def _detail(pixels: NDArray[Any], side: int) -> NDArray[Any]:
    values = pixels.astype(np.float32)
    detail: NDArray[Any] = values - cv2.blur(values, (side, side))
    return detail
