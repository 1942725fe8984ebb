"""What the default model and tracker must get right, through the real command."""

import json
import sys

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest

import orbitrack as api
from benchmarks import sensors
from orbitrack.evaluation.measures import Tally
from orbitrack.simulation.conditions import SETTINGS, Conditions
from orbitrack.simulation.paint import paint, strokes
from orbitrack.simulation.scene import simulate
from tests.support.processes import orbitrack, run

CLIPS = ("suburb", "yard")


def test_the_real_clips_with_no_flags(shared, tmp_path):
    out, pairs = tmp_path / "out", []
    orbitrack("run", shared / "data" / "clips", out)
    for clip in CLIPS:
        orbitrack("export", out, tmp_path / f"{clip}.txt", "--scene", clip, "--format", "mot")
        pairs += [shared / "data" / "references" / f"{clip}.txt", tmp_path / f"{clip}.txt"]
    score = json.loads(run(sys.executable, shared / "tools" / "score.py", *pairs).stdout)
    assert score["MOTA"] >= 95
    assert score["IDF1"] >= 95
    share = orbitrack("sql", out, "SELECT avg((label = 'vehicle')::INT) FROM points", "--csv").stdout
    assert float(share.split()[-1]) >= 0.97


@pytest.mark.slow
@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize(
    "case",
    [
        *("12-bit", "unstabilised", "flicker", "dusk", "nodata-border", "h264", "half-metre", "watermark"),
        pytest.param(
            "quarter-turn",
            marks=pytest.mark.xfail(strict=True, reason="a house at the edge passes for a parked aircraft"),
        ),
    ],
)
def test_another_sensor_costs_at_most_three_points(case):
    usual, changed = (
        Tally.pool([sensors.score(name, clip, "jdt") for clip in CLIPS]).measures()["MOTA"]
        for name in ("as-delivered", case)
    )
    assert changed >= usual - 3


@pytest.mark.slow
@pytest.mark.usefixtures("shared")
def test_a_third_of_the_frames_keeps_its_cars_even_with_no_rate_given():
    measures = Tally.pool([sensors.score("every-3rd", clip, "jdt") for clip in CLIPS]).measures()
    assert measures["MOTA"] >= 88
    assert measures["switches"] <= 3


@pytest.mark.parametrize("setting", SETTINGS)
def test_where_nothing_moves_there_are_no_movers(setting):
    scene = simulate(
        2000, 384, 384, 96, Conditions(setting, traffic=0, noise=5, drift=0.4, jitter=1, glints=3)
    )
    tracks = api.track(np.stack([scene.image(frame) for frame in range(96)])).tracks
    assert True not in tracks["moving"].to_pylist()
    assert "vehicle" not in tracks["label"].to_pylist()


def write_drive(folder, x, hidden):
    """A car at `x` metres along a road in each frame, passing under a bridge that spans `hidden`."""
    rng, ground = np.random.default_rng(0), simulate(3, 320, 128, 1, Conditions(traffic=0)).image(0)
    folder.mkdir()
    for frame, position in enumerate(x):
        image = ground.astype(np.float32)
        road, car = strokes(160, 64, 400, 12, 0, 70), strokes(position, 62, 4.5, 2, 0, 230)
        bridge = strokes(np.mean(hidden), 64, np.ptp(hidden), 40, 0, 150)
        paint(image, np.concatenate([road, car, bridge]), np.eye(3), 1.0)
        noisy = (image + rng.normal(0, 2, image.shape)).clip(3, 255)
        cv2.imwrite(str(folder / f"{frame}.png"), noisy.astype(np.uint8))


def test_a_car_keeps_its_id_through_an_occlusion_and_a_red_light(tmp_path):
    braking = np.linspace(1, 0, 25)
    paths = {
        "occlusion": (20 + 1.2 * np.arange(200), (110, 170)),
        "red-light": (
            20 + np.r_[np.ones(80), braking, np.zeros(200), braking[::-1], np.ones(70)].cumsum(),
            (0, 0),
        ),
    }
    (tmp_path / "archive").mkdir()
    for name, (x, hidden) in paths.items():
        write_drive(tmp_path / "archive" / name, x, hidden)
    orbitrack("run", tmp_path / "archive", tmp_path / "out", "--fps", 10)
    points = pq.read_table(tmp_path / "out" / "points", partitioning=None).to_pandas()
    for name, unseen in (("occlusion", 100), ("red-light", 205)):
        rows, x = points[points.scene_id == name].set_index("frame"), paths[name][0]
        assert rows.track_id.nunique() == 1
        assert len(rows) > 0.95 * len(x)
        assert np.abs(rows.x - x[rows.index]).max() < 4
        assert rows.interpolated[unseen]
        assert not rows.interpolated[40]
