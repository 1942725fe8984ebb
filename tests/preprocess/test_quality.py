"""Quality marks, from tracks and camera motion that are made by hand."""

from dataclasses import replace

import numpy as np
import pytest

from orbitrack.ops import spool
from orbitrack.preprocess.config import BASELINES
from orbitrack.preprocess.quality import assess
from orbitrack.preprocess.symptoms import measure_symptoms
from orbitrack.types import CameraMotion, Detections, Sampling, Tracks

FRAMES, EXTENT, LABELS, SAMPLING = 64, (400, 400), ("vehicle", "ship"), Sampling(10, 1)


def traffic(count=20, score=0.8):
    """Cars that are in view throughout, each at its own place and velocity."""
    rng = np.random.default_rng(0)
    car, frame = np.divmod(np.arange(count * FRAMES), FRAMES)
    centre = rng.uniform(100, 300, (count, 2))[car] + rng.uniform(-1, 1, (count, 2))[car] * frame[:, None]
    return Tracks(car + 1, frame, centre, np.full_like(centre, 4), np.full(len(car), score), 0 * car, car < 0)


def boxes(tracks):
    return Detections(tracks.frame, tracks.centre, tracks.size, tracks.score, tracks.label)


def camera(**columns):
    return replace(CameraMotion.still(FRAMES), **{name: np.full(FRAMES, v) for name, v in columns.items()})


def assessed(tracks, seen=None, **given):
    given = {"detections": boxes(tracks), "usual_scores": True} | given
    speeds = np.ones(len(np.unique(tracks.track_id)))
    return assess(seen or camera(), tracks, LABELS, SAMPLING, mean_speed_mps=speeds, extent=EXTENT, **given)


def beyond_usual(name, deviations):
    shift, mean, _, deviation = BASELINES[name]
    return np.exp(mean + deviations * deviation) - shift


def cut_up(tracks):
    return replace(tracks, track_id=4 * tracks.track_id + tracks.frame // 16)


def doubled(tracks, offset):
    return Tracks.join(
        [tracks, replace(tracks, track_id=tracks.track_id + 100, centre=tracks.centre + offset)]
    )


def test_whole_clear_tracks_are_good():
    assert assessed(traffic()) == ("good", ())


@pytest.mark.parametrize(
    ("tracks", "given", "words"),
    [
        (cut_up(traffic()), {}, "start or end inside the view"),
        (traffic(score=0.5), {}, "few vehicles are seen clearly"),
        (traffic(8), {"detections": boxes(traffic())}, "many boxes joined no track"),
        (doubled(traffic(), (9, 7)), {}, "may be doubled"),
    ],
    ids=["broken", "faint", "unlinked", "doubled"],
)
def test_a_strong_symptom_of_the_tracks_is_named(tracks, given, words):
    quality, [note] = assessed(tracks, **given)
    assert (quality, words in note) == ("doubtful", True)


def test_mild_symptoms_add_up_and_the_strongest_comes_first():
    noisy, faint = camera(noise=beyond_usual("noise", 2.1)), traffic(score=1 - beyond_usual("faint", 2.6))
    assert assessed(traffic(), noisy) == assessed(faint) == ("good", ())
    quality, (first, second) = assessed(faint, noisy)
    assert (quality, "seen clearly" in first, "noisy" in second) == ("doubtful", True, True)


def test_noise_is_only_noted_where_the_tracks_show_that_it_did_no_harm():
    noisy = camera(noise=beyond_usual("noise", 5))
    quality, [note] = assessed(traffic(), noisy)
    assert (quality, "noisy" in note) == ("good", True)
    assert (
        assessed(traffic(0), noisy) == assessed(traffic(), noisy, usual_scores=False) == ("doubtful", (note,))
    )


def test_low_scores_say_nothing_of_ships_or_of_another_detector():
    faint = traffic(score=0.3)
    assert (
        assessed(faint, usual_scores=False) == assessed(replace(faint, label=faint.label + 1)) == ("good", ())
    )


def test_clutter_is_no_fault_where_nothing_moves_or_at_the_ends_of_a_scene():
    clutter = boxes(traffic(60))
    assert assessed(traffic(0), detections=clutter) == ("good", ())
    found = Detections.join([boxes(traffic()), clutter[clutter.frame < 8]])
    assert assessed(traffic(), detections=found) == ("good", ())


def test_a_convoy_is_not_a_doubled_image():
    cars = traffic()
    velocity = np.diff(cars.centre, axis=0)[::FRAMES].repeat(FRAMES, axis=0)
    cars = replace(cars, centre=cars.centre + ((1, 0) - velocity) * cars.frame[:, None])
    assert assessed(doubled(cars, (15, 0))).quality == "good"
    assert assessed(doubled(cars, (15, 6))).quality == "doubtful"


def test_symptoms_do_not_depend_on_the_batches(monkeypatch):
    tracks = cut_up(doubled(traffic(), (9, 7)))
    given = {"extent": EXTENT, "detections": boxes(traffic(60)), "usual_scores": True}
    whole = measure_symptoms(camera(), tracks, LABELS, SAMPLING, **given)
    monkeypatch.setattr(spool, "BATCH_ROWS", 100)
    parts = measure_symptoms(camera(), tracks, LABELS, SAMPLING, **given)
    assert (parts.values, parts[1:]) == (pytest.approx(whole.values), whole[1:])
