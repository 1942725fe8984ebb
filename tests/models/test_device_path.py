"""A GPU does some steps in fewer and larger operations than a CPU does. Both must give the same."""

import numpy as np
import pytest
import torch

from benchmarks.device import batched_as_on_a_gpu, observed
from benchmarks.operations import counted
from orbitrack.io.overrides import Overrides
from orbitrack.io.scene import array_scene
from orbitrack.models.jdt.motion import Sites, dilated
from orbitrack.models.jdt.network import SparseNetwork
from orbitrack.models.registry import load_detector
from orbitrack.ops import tensors
from orbitrack.preprocess.background import quartiles
from orbitrack.preprocess.resample import shrink
from orbitrack.simulation.scene import simulate


def patchy_images():
    """From no missing pixels at the left to all at the right."""
    return torch.randint(1, 256, (13, 32, 64), dtype=torch.uint8) * (
        torch.rand(13, 32, 64) > torch.linspace(-1, 1, 64)
    )


def peaks():
    sites = Sites(torch.rand(2, 12, 16) < 0.6)
    return SparseNetwork.peaks(torch.randint(-3, 4, (len(sites), 32)).float(), sites, 0.3)


STEPS = {
    "quartiles": lambda: quartiles(patchy_images()),
    "shrink": lambda: [shrink(patchy_images(), factor) for factor in (2, 4, 8)],
    "dilation": lambda: [dilated(torch.rand(3, 32, 64) < 0.004, radius) for radius in (0, 1, 5)],
    "peaks": peaks,
}


@pytest.mark.parametrize("step", STEPS)
def test_a_step_gives_the_same_in_few_operations(step):
    torch.manual_seed(0)
    expected = STEPS[step]()
    torch.manual_seed(0)
    with batched_as_on_a_gpu():
        torch.testing.assert_close(STEPS[step](), expected, rtol=0, atol=0)
    assert all(each.any() for each in expected)


@pytest.mark.parametrize(("gibibytes", "factor"), [(0.5, 1), (15, 15), (80, 32)])
def test_batches_are_capped_by_the_cards_memory(monkeypatch, gibibytes, factor):
    card = type("Card", (), {"total_memory": int(gibibytes * 2**30)})
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert tensors.batch_factor.__wrapped__(torch.device("cuda")) == factor


def test_a_block_takes_few_operations_and_waits():
    town = simulate(7, 256, 128, 96)
    scene = array_scene(np.stack([town.image(frame) for frame in range(96)]), Overrides(fps=10, gsd=1))
    detector = load_detector("jdt-sim", "cpu:0")
    with counted() as counts:
        assert len(observed(scene, detector, "cpu:0", range(32, 64)).detections)
    assert 200 < counts.operations.total() < 650
    assert 2 <= counts.waits.total() <= 3
