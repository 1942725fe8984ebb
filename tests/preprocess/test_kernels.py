"""The CPU's loops for the usual footage give what OpenCV's general forms do."""

import cv2
import numpy as np
import pytest

from orbitrack.preprocess.masks import PreparedFrame, smoothed
from orbitrack.preprocess.resample import MAX_SLIDE, Warp, resample_on_cpu, resample_with_opencv


@pytest.mark.parametrize("shape", [(3, 3), (4, 70), (33, 5), (67, 131)])
@pytest.mark.parametrize("white", [np.uint8(255), np.uint16(65535)])
def test_smoothing_is_the_gaussian_blur(shape, white):
    image = np.random.default_rng(0).choice(white // np.uint8([255, 30, 2, 1]), shape)
    error = smoothed(image, 2).astype(int) - cv2.GaussianBlur(image, (5, 5), 0.9)
    assert np.abs(error).max() <= white / 200
    assert (smoothed(np.full(shape, white), 2) == white).all()


@pytest.mark.parametrize("seed", range(40))
def test_the_warp_to_half_size_is_the_general_one(seed):
    rng = np.random.default_rng(seed)
    dtype, gain = (np.uint16, 1 / 300) if seed % 2 else (np.uint8, rng.uniform(0.7, 1.3))
    shape = rng.integers(2, 150, 2)
    pixels = rng.integers(0, np.iinfo(dtype).max, shape, dtype)
    valid = np.uint8(255) * (rng.random(shape) > 0.1) if seed % 3 == 0 else None
    to_frame = np.diag([2.0, 2.0, 1.0])
    to_frame[:2, :2] += rng.uniform(-MAX_SLIDE, MAX_SLIDE, (2, 2)) * rng.choice([0, 0.01, 1])
    to_frame[:2, 2] = rng.uniform(-9, 1, 2) if seed % 5 else (-4.5, -0.5)
    found, expected = rng.integers(0, 255, (2, 64, 96), np.uint8)
    frame, warp = PreparedFrame(pixels, valid), Warp(to_frame, gain, rng.uniform(-20, 20))
    resample_on_cpu(frame, warp, found)
    resample_with_opencv(frame, warp, expected)
    # The two round a position on the very edge of a pixel differently.
    assert np.count_nonzero((found == 0) != (expected == 0)) <= 3
    both = (found > 0) & (expected > 0)
    assert both.any()
    assert np.abs(found.astype(int) - expected)[both].max() <= 2
