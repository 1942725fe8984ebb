"""The CPU's integer layers give what the float ones do."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from orbitrack.evaluation.measures import evaluate
from orbitrack.io.discovery import list_scenes
from orbitrack.io.scene import open_scene
from orbitrack.models.hb_yolo.resnet import BasicBlock
from orbitrack.models.inference import observe
from orbitrack.models.layers import Conv
from orbitrack.models.quantised import quantised
from orbitrack.models.registry import load_detector
from orbitrack.ops.quantised import MAX_INPUTS, QuantisedKernel
from orbitrack.ops.tensors import fastest_dtype
from orbitrack.ops.winograd import WinogradKernel
from orbitrack.trackers.association import associate


def relative_error(found, expected):
    return float(np.abs(found - expected).max() / np.abs(expected).max())


@pytest.mark.parametrize("seed", range(20))
def test_any_table_of_neighbours_gives_the_float_result(seed):
    rng = np.random.default_rng(seed)
    count, taps, inputs, outputs = rng.integers([0, 1, 8, 1], [250, 10, 50, 4]) * [1, 1, 2, 32] + [1, 0, 0, 0]
    rows = (rng.normal(size=(count, inputs)) * 10 ** rng.uniform(-3, 3, (count, 1))).astype(np.float32)
    rows[0] = 0
    weights, bias = rng.normal(size=(outputs, taps, inputs)).astype(np.float32), rng.normal(size=outputs)
    neighbours = rng.integers(0, 2 * count, (rng.integers(1, 250), taps), np.int32).clip(max=count)
    residual = rng.normal(size=(len(neighbours), outputs)).astype(np.float32)
    expected = np.einsum("mti,oti->mo", np.pad(rows, [(0, 1), (0, 0)])[neighbours], weights) + bias
    kernel = QuantisedKernel.of(weights, bias)
    assert relative_error(kernel(rows, neighbours), expected) < 2e-3
    assert relative_error(kernel(rows, neighbours, residual, True), (expected + residual).clip(0)) < 2e-3
    # Whatever else is in the batch.
    np.testing.assert_array_equal(kernel(rows, neighbours[-1:]), kernel(rows, neighbours)[-1:])


def test_the_widest_layer_does_not_overflow():
    kernel = QuantisedKernel.of(np.ones((32, 9, MAX_INPUTS), np.float32), np.zeros(32))
    sums = kernel(np.full((1, MAX_INPUTS), -3, np.float32), np.zeros((1, 9), np.int32))
    np.testing.assert_allclose(sums, -27 * MAX_INPUTS, rtol=1e-5)


@pytest.mark.parametrize("seed", range(12))
@torch.no_grad()
def test_winograd_gives_the_float_result_on_maps_of_any_shape(seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    count, height, width, inputs, outputs = rng.integers(1, [4, 20, 20, 17, 4]) * [1, 1, 1, 16, 32]
    layer = Conv(inputs, outputs, 3).eval()
    layer.fold()
    maps, fast = torch.randn(count, inputs, height, width) * 10 ** rng.uniform(-2, 3), quantised(layer)
    assert relative_error(fast(maps).numpy(), layer(maps).numpy()) < 4e-3
    # Whatever else is in the batch. Torch's own SiLU may round a batch's last values in another way.
    torch.testing.assert_close(fast(maps[-1:]), fast(maps)[-1:])


def test_winograds_widest_layer_does_not_overflow():
    weights = np.zeros((32, 9, MAX_INPUTS // 2), np.float32)
    weights[:, 4] = 1
    square = np.full((1, 16), 4, np.int32)
    square[0, [5, 6, 9, 10]] = range(4)
    sums = WinogradKernel.of(weights, np.zeros(32))(np.full((4, MAX_INPUTS // 2), -3, np.float32), square)
    np.testing.assert_allclose(sums, -3 * MAX_INPUTS / 2, rtol=1e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Conv(32, 64),
        lambda: Conv(32, 32, 3, 2),
        lambda: BasicBlock(32, 32),
        lambda: BasicBlock(32, 64, 2),
    ],
)
@torch.no_grad()
def test_dense_layers_give_the_float_result(make):
    torch.manual_seed(0)
    layer, maps = make().eval(), torch.randn(2, 32, 9, 14)
    folded = deepcopy(layer)
    for module in list(folded.modules()):
        if isinstance(module, Conv):
            module.fold()
    assert relative_error(quantised(folded)(maps).numpy(), layer(maps).numpy()) < 2e-3


@pytest.mark.slow
@pytest.mark.parametrize("footage", ["clips/suburb", "clips/yard", "harbour"])
def test_the_default_model_gives_the_float_models_tracks_on_real_video(shared, footage, monkeypatch):
    scene, tracks = open_scene(*list_scenes(str(shared / "data" / footage))), []
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # So that the other side is not in bfloat16.
    fastest_dtype.cache_clear()
    for device in "cpu:0", "cpu":
        seen = observe(scene, load_detector("jdt", device), range(scene.frame_count))
        tracks.append(associate(seen, extent=(scene.width, scene.height)))
    fastest_dtype.cache_clear()
    reference = replace(tracks[0], score=np.ones(len(tracks[0])))
    assert evaluate(reference, tracks[1]).measures()["IDF1"] >= 99
