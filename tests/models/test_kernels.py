"""The CPU's fused kernels and the torch code that GPUs and training use give the same input."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from orbitrack.models.jdt.kernels import FusedWindows
from orbitrack.models.jdt.motion import LEVELS, Sites, TemporalWindows, in_majority
from orbitrack.preprocess.blocks import blocks_covering
from orbitrack.preprocess.clips import Clip
from orbitrack.types import Window


@pytest.mark.parametrize("level", LEVELS.values(), ids=LEVELS)
@pytest.mark.parametrize("count", [5, 13, 45, 100])
def test_the_mask_and_the_features_are_the_same(level, count):
    rng = np.random.default_rng(count)
    shape = count, 64, 104
    noise = rng.normal(size=shape) * np.linspace(0.3, 3, shape[2])
    flashes = rng.normal(0, 25, (count, 16, 26)) * (rng.random((count, 16, 26)) < 3e-3)
    images = (rng.integers(20, 240, shape[1:]) + noise + np.kron(flashes, np.ones((4, 4)))).clip(1, 255)
    images[:, :5], images[count // 2], images[count // 3 :, 30:40, :20] = 0, 0, 0
    for block in blocks_covering(range(count), count):
        clip = Clip(
            torch.from_numpy(images.astype(np.uint8)), range(count), block, Window(0, 0, 104, 64), count
        )
        fused, plain = FusedWindows(clip, level), TemporalWindows.of(clip, level)
        for radius in 0, level.gate_radius:
            masks = [each.motion_mask(replace(level, gate_radius=radius)) for each in (fused, plain)]
            assert torch.equal(*masks)
        sites = Sites(torch.ones_like(masks[0]))
        torch.testing.assert_close(fused.features(sites), plain.features(sites))
    assert masks[0].any()


def test_a_change_counts_in_a_patch_and_not_in_scattered_pixels():
    flags = torch.zeros(1, 12, 12, dtype=torch.bool)
    flags[0, 1:3, 1:4] = flags[0, 8, ::2] = flags[0, 9, 1::4] = True
    assert in_majority(flags)[0].nonzero().tolist() == [[1, 2], [2, 2]]
