"""A published position is right or it is null."""

import numpy as np
import pyproj
import pytest

from orbitrack.io.overrides import Overrides
from orbitrack.io.scene import array_scene
from orbitrack.ops.affine import lengths, transform, translation
from orbitrack.simulation.conditions import Conditions
from orbitrack.simulation.scene import simulate
from tests.preprocess.footages import (
    Blind,
    FarSighted,
    camera_of,
    clouded,
    glared,
    rendered,
    town,
    watermarked,
    with_clock,
)

TO_MAP = np.array([[1, 0, 560000], [0, -1, 5790000], [0, 0, 1]])
UTM = pyproj.Transformer.from_crs(4326, 32631, always_xy=True)
POINTS = np.array([[128, 128], [10, 10], [246, 10], [10, 246], [246, 246]], float)


def geolocator(frames, to_ground, camera):
    given = Overrides(crs="EPSG:32631", transform=tuple((TO_MAP @ to_ground[0])[:2].ravel()))
    return array_scene(frames, given).geolocator(camera)


def errors(frames, to_ground, camera):
    """For each frame, the metres by which its worst point is misplaced. NaN where its positions are null."""
    frame, points = np.repeat(np.arange(len(frames)), len(POINTS)), np.tile(POINTS, (len(frames), 1))
    lonlat = geolocator(frames, to_ground, camera).locate(frame, points)
    off = lengths(np.column_stack(UTM.transform(*lonlat.T)) - transform(TO_MAP @ to_ground[frame], points))
    return np.where(np.isnan(lonlat[:, 0]), np.nan, off).reshape(len(frames), -1).max(1)


def with_other_shot(frames, to_ground, numbers):
    others, elsewhere = town(5, 0.05)
    frames, to_ground = frames.copy(), to_ground.copy()
    frames[numbers], to_ground[numbers] = others[numbers], translation(50_000, 0) @ elsewhere[numbers]
    return frames, to_ground


@pytest.mark.parametrize(
    "spoilt", [[47], [48], [31, 63, 95], range(36, 48), range(32, 64), range(40, 80), range(20, 110)], ids=str
)
@pytest.mark.parametrize("blank", [False, True], ids=["glare", "blank"])
def test_the_ground_is_found_again_after_any_gap(spoilt, blank):
    frames, to_ground = town()
    frames = glared(frames, spoilt)
    frames[spoilt] *= not blank
    camera = camera_of(frames)
    off = errors(frames, to_ground, camera)
    assert np.flatnonzero(np.isnan(off)).tolist() == list(spoilt)
    assert np.nanmax(off) < (1 if len(spoilt) > 3 else 0.5)
    assert not camera.cut.any()
    assert geolocator(frames, to_ground, camera).steady.all()


@pytest.mark.parametrize("cut", [40, 48, 64])
def test_nothing_is_placed_or_measured_after_a_cut(cut):
    frames, to_ground = with_other_shot(*(part[:96] for part in town()), np.arange(cut, 96))
    camera = camera_of(frames)
    off = errors(frames, to_ground, camera)
    assert off[:cut].max() < 0.5
    assert np.isnan(off[cut:]).all()
    assert np.flatnonzero(camera.cut).tolist() == [cut]
    assert np.isnan(geolocator(frames, to_ground, camera).metres(np.array([cut + 5]), POINTS[:1])).all()


def test_the_first_ground_is_placed_again_after_another_shot():
    frames, to_ground = with_other_shot(*town(), np.arange(40, 70))
    camera = camera_of(frames)
    off = errors(frames, to_ground, camera)
    assert np.flatnonzero(np.isnan(off)).tolist() == list(range(40, 70))
    assert np.nanmax(off) < 1
    assert np.flatnonzero(camera.cut).tolist() == [40, 70]


@pytest.mark.parametrize("opacity", [0.15, 0.45, 1])
def test_a_watermark_is_not_taken_for_ground(opacity):
    frames, to_ground = (part[:64] for part in town())
    frames = watermarked(frames, opacity)
    assert errors(frames, to_ground, camera_of(frames)).max() < 1


@pytest.mark.parametrize(("seed", "drift", "opacity"), [(7, 0.5, 1), (8, 0.5, 1), (8, 0.5, 0.7), (3, 1, 0.7)])
def test_a_bold_watermark_does_not_hold_back_a_drifting_view(seed, drift, opacity):
    frames, to_ground = town(seed, drift, 64)
    frames = watermarked(frames, opacity)
    assert errors(frames, to_ground, camera_of(frames)).max() < 2


def test_a_watermark_does_not_join_two_still_shots():
    frames = town(5, 0.05)[0][:64]
    camera = camera_of(watermarked(np.concatenate([frames[:40], frames[40:, ::-1]])))
    assert np.flatnonzero(camera.cut).tolist() == [40]


@pytest.mark.parametrize(("shaking", "is_placed"), [(0, True), (3, False)])
def test_a_spoilt_first_frame_places_the_rest_only_if_the_camera_moves_smoothly(shaking, is_placed):
    frames, to_ground = (part[:48] for part in town())
    jumps = np.random.default_rng(0).integers(-shaking, shaking + 1, 48)
    frames = glared(np.stack([np.roll(f, jump, 1) for f, jump in zip(frames, jumps, strict=True)]), [0])
    to_ground = to_ground @ np.array([translation(-jump, 0) for jump in jumps])
    off = errors(frames, to_ground, camera_of(frames))[1:]
    assert (off < 1.5).all() if is_placed else np.isnan(off).all()


def mixture(seed):
    """A drifting town with several faults at once, and which frames show the first frame's ground."""
    rng = np.random.default_rng(seed)
    frames, to_ground = town(*[(1, 1.0), (2, 0.3), (3, 0.05)][seed % 3])
    same = np.ones(len(frames), bool)

    def span(longest):
        start = rng.integers(1, len(frames))
        return np.arange(start, min(start + rng.integers(1, longest), len(frames)))

    if rng.random() < 0.4:
        frames, to_ground = with_other_shot(frames, to_ground, away := span(100))
        same[away] = False
    if rng.random() < 0.4:
        frames, alpha = clouded(frames, rng.uniform(0.1, 0.6), rng.uniform(0.5, 1), rng.integers(1, 6), seed)
        same &= (alpha < 0.5).mean((1, 2)) > 0.2
    frames = glared(
        frames, lost := np.concatenate([span(rng.choice([2, 5, 50])) for _ in range(rng.integers(1, 4))])
    )
    same[lost] = False
    frames[blank := rng.integers(1, len(frames), rng.integers(4))] = 0
    same[blank] = False
    if rng.random() < 0.35:
        frames = watermarked(frames, rng.uniform(0.1, 0.7), rng.choice([255.0, 255.0, 0.0]))
    return with_clock(frames) if rng.random() < 0.35 else frames, to_ground, same


def mixture_errors(seed):
    frames, to_ground, same = mixture(seed)
    return errors(frames, to_ground, camera_of(frames, FarSighted() if seed % 2 else Blind())), same


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 60), marks=pytest.mark.slow)], ids=str)
def test_no_mixture_of_faults_misplaces_anything(seeds):
    placed = []
    for seed in seeds:
        off, same = mixture_errors(seed)
        assert not (off > 3).any(), seed
        placed.append(np.isfinite(off[same]))
    assert np.concatenate(placed).mean() >= 0.95


@pytest.mark.parametrize("seed", [47, 80, 101, 164, 317])
def test_a_watermark_does_not_hide_a_slow_drift(seed):
    """These mixtures drift by 0.05 px a frame. All but the first have cloud too."""
    assert np.nanmax(mixture_errors(seed)[0]) <= 3


@pytest.mark.slow
def test_a_watermark_does_not_hide_a_slow_drift_in_a_large_frame():
    """Only the middle of such a frame is searched for the ground beneath."""
    scene = simulate(3, 400, 400, 96, Conditions(drift=0.05))
    frames = rendered(scene)
    frames = np.dstack([watermarked(frames[..., :200], 0.6), watermarked(frames[..., 200:], 0.6)])
    assert errors(frames, scene.to_ground, camera_of(frames, FarSighted())).max() < 1.5
