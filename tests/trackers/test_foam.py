"""A faint ship that comes from nowhere and soon vanishes is a whitecap."""

import numpy as np
import pytest

from orbitrack.trackers.association import associate
from orbitrack.types import CameraMotion, Detections, Observation, Sampling


def tracked(frames, score=0.5, label=1, start=(60, 80)):
    frame, ones = np.array(frames, np.int32), np.ones(len(frames), np.float32)
    centre = np.float32(start + np.outer(frame - frame[0], (0.5, 0.2)))
    found = Detections(frame, centre, np.c_[8 * ones, 6 * ones], score * ones, 0 * frame + label)
    return associate(
        Observation(found, CameraMotion.still(200)),
        sampling=Sampling(10, 1),
        labels=("vehicle", "ship"),
        extent=(256, 256),
    )


def test_a_whitecap_gives_no_track():
    assert not len(tracked(range(50, 110)))


@pytest.mark.parametrize(
    ("frames", "changes"),
    [
        (range(60), {}),
        (range(140, 200), {}),
        (range(30, 170), {}),
        (range(50, 110), {"score": 0.7}),
        (range(50, 110), {"label": 0}),
        (range(50, 110), {"start": (5, 80)}),
    ],
    ids=["at-the-start", "at-the-end", "lasting", "plain", "vehicle", "entering"],
)
def test_what_may_be_real_keeps_its_track(frames, changes):
    tracks = tracked(frames, **changes)
    assert tracks.frame.tolist() == list(frames)
    assert set(tracks.track_id) == {1}
