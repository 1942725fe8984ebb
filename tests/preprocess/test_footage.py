"""Difficult footage through the whole pipeline: the tracks, the quality and the notes that come out."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

import orbitrack
from benchmarks import quality
from benchmarks.clips import real_clip
from benchmarks.sensors import moved
from orbitrack.simulation.conditions import Conditions
from orbitrack.simulation.scene import simulate
from tests.preprocess.footages import clouded, glared, rendered, town, watermarked, with_clock


def track(frames, fps=10, **given):
    points, tracks, scenes = orbitrack.track(frames, fps=fps, device="cpu", **given or {"gsd": 1})
    return points, tracks, scenes.to_pylist()[0]


@pytest.fixture(scope="module")
def clean():
    return track(town()[0][:48])


def test_clean_video_is_good_and_has_no_notes(clean):
    assert (clean[2]["quality"], clean[2]["notes"], clean[2]["clear_share"]) == ("good", None, 1)


def test_lights_at_night_are_tracked():
    frames = np.random.default_rng(0).normal(1, 0.7, (48, 256, 256)).clip(0)
    for x, y in np.random.default_rng(1).integers(10, 246, (120, 2)):
        frames[:, y : y + 2, x : x + 2] = 180
    for number, frame in enumerate(frames):
        for lane in range(30, 240, 45):
            frame[lane : lane + 3, 20 + 2 * number : 24 + 2 * number] = 220
    row = track(
        np.stack([cv2.GaussianBlur(frame, (0, 0), 0.8) for frame in frames]).round().astype(np.uint8)
    )[2]
    assert (row["track_count"], row["usable_share"]) == (5, 1)


def test_deep_video_with_fill_keeps_its_vehicles(clean):
    frames = town()[0][:48].astype(np.uint16) * 3 + 200
    frames[:, :, :3] = 65535
    assert track(frames)[1]["label"].to_pylist().count("vehicle") == pytest.approx(len(clean[1]), rel=0.1)


def test_a_burnt_in_clock_gives_no_tracks(clean):
    def beside_the_clock(points):
        return {
            (row["track_id"], row["label"]) for row in points.to_pylist() if row["x"] < 180 and row["y"] < 24
        }

    points, _, row = track(with_clock(town()[0][:48]))
    assert {label for _, label in beside_the_clock(points)} <= {"vehicle"}
    assert len(beside_the_clock(points)) <= len(beside_the_clock(clean[0]))
    assert "clock" in row["notes"]


def test_after_a_cut_positions_are_null_and_tracks_start_anew():
    frames = np.concatenate([town()[0][:20], town(5, 0.05)[0][20:48]])
    points, tracks, row = track(frames, crs="EPSG:32631", transform=(1, 0, 560000, 0, -1, 5790000))
    assert (np.isnan(points["lon"].to_numpy()) == (points["frame"].to_numpy() >= 20)).all()
    early, late = tracks["first_frame"].to_numpy() < 20, tracks["last_frame"].to_numpy() >= 20
    assert min(early.sum(), late.sum()) > 5
    assert not (early & late).any()
    assert row["quality"] == "doubtful"
    assert "cuts to other ground at frame 20" in row["notes"]
    assert "positions are null" in row["notes"]


@pytest.mark.parametrize(
    "seed", [2000, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2001, 2006))]
)
def test_anchored_ships_under_a_drifting_camera_are_not_movers(seed):
    conditions = Conditions("sea", traffic=0, noise=5, drift=0.4, jitter=1, glints=3)
    _, tracks, row = track(rendered(simulate(seed, 384, 384, 64, conditions)))
    assert not any(tracks["moving"].to_pylist())
    assert "no fixed ground" in row["notes"]


@pytest.mark.parametrize(
    ("spoil", "grade", "words"),
    [
        (lambda frames: frames * 0, "unusable", "every frame is blank"),
        (lambda frames: glared(frames, range(len(frames))), "unusable", "hid 100% of the ground"),
        (lambda frames: clouded(frames, 0.85, speed=0)[0], "doubtful", "cloud"),
        (lambda frames: glared(frames, [7]), "good", "hid 4% of the ground"),
        (watermarked, "doubtful", "watermark"),
        (lambda frames: 2 * frames.clip(0, 127), "doubtful", "overexposed"),
        (lambda frames: frames.clip(90) - 90, "doubtful", "pure black"),
        (lambda frames: frames // 2 + np.roll(frames, (9, 7), (1, 2)) // 2, "doubtful", "doubled"),
        (lambda frames: frames[np.arange(len(frames)) ^ 3], "doubtful", "few vehicles are seen clearly"),
        (lambda frames: frames[::2].repeat(2, axis=0), "doubtful", "repeat the one before"),
    ],
    ids=[
        *("blank", "glare", "cloud", "one bad frame", "watermark"),
        *("overexposure", "clipped blacks", "reflection", "disorder", "repeats"),
    ],
)
def test_the_notes_name_the_damage(spoil, grade, words):
    row = track(spoil(town()[0][:24]))[2]
    assert row["quality"] == grade
    assert words in row["notes"]


@pytest.fixture(scope="module")
def trials(shared):
    """The whole benchmark, since fewer scenes can't tell 95% from 93%."""
    return list(quality.trials(towns=72, seeds=quality.SEEDS))


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_spoilt_scenes_are_marked(trials):
    marks = [trial.is_marked for trial in trials if trial.is_spoilt]
    assert len(marks) >= 500
    assert np.mean(marks) >= 0.95


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_at_most_one_clean_scene_in_twenty_is_marked(trials):
    assert np.mean([trial.is_marked for trial in trials if trial.kind == "clean"]) <= 0.05


@pytest.mark.slow
@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("clip", ["suburb", "yard"])
def test_the_real_clips_are_good_unless_their_rate_is_misstated(clip):
    frames = real_clip(clip)[0]
    assert track(frames)[2]["quality"] == "good"
    row = track(frames[:64], fps=25)[2]
    assert row["quality"] == "doubtful"
    assert "implausible" in row["notes"]


@pytest.mark.slow
def test_the_real_harbour_is_doubtful_because_its_cars_tracks_are_broken(shared):
    [row] = orbitrack.track(shared / "data" / "harbour", fps=10, device="cpu")[2].to_pylist()
    assert row["quality"] == "doubtful"
    assert "start or end inside the view" in row["notes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "opacity",
    [
        0.6,
        pytest.param(
            1,
            marks=pytest.mark.xfail(
                strict=True, reason="it loses about 17 points, in the rims and between them"
            ),
        ),
    ],
)
def test_passing_cloud_costs_five_points_at_most_in_what_stays_visible(opacity):
    scene = simulate(1, 256, 256, 64, Conditions(traffic=2, drift=0.3))
    frames, truth = moved(rendered(scene), scene.truth(), np.eye(3))
    veiled, alpha = clouded(frames, 0.3, opacity, speed=3)
    x, y = truth.centre.astype(int).clip(0, 255).T
    visible = replace(truth, score=truth.score * (alpha[truth.frame, y, x] < 0.61))
    assert quality.track(veiled, visible)[0] >= quality.track(frames, visible)[0] - 5
