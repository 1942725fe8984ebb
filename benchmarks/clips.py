"""What the accuracy benchmarks share: the real clips, and tracking frames that are in memory."""

import argparse
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from orbitrack.evaluation.measures import Tally
from orbitrack.io.labels.mot import read_tracks
from orbitrack.io.overrides import Overrides
from orbitrack.io.scene import Scene, array_scene
from orbitrack.models.inference import observe
from orbitrack.models.registry import load_detector
from orbitrack.preprocess.reconnect import reconnect
from orbitrack.trackers.association import associate
from orbitrack.types import Observation, Tracks

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
CLIPS = ("suburb", "yard")

_detector = cache(load_detector)


@cache
def real_clip(name: str) -> tuple[np.ndarray, Tracks]:
    """Grey frames, cut to a common size, and their model-labelled tracks."""
    frames = [
        cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in sorted((DATA / "clips" / name).iterdir())
    ]
    height = min(len(frame) for frame in frames)
    return np.stack([frame[:height] for frame in frames]), read_tracks(
        str(DATA / "references" / f"{name}.txt")
    )


def observed(frames: np.ndarray, model: str, **given: float) -> tuple[Scene, Observation]:
    scene = array_scene(frames, Overrides(**given))
    seen = observe(scene, _detector(model), range(scene.frame_count), sampling=scene.sampling)
    return scene, replace(seen, camera=reconnect(scene, seen.camera, scene.sampling))


def tracks_of(frames: np.ndarray, model: str, **given: float) -> Tracks:
    scene, seen = observed(frames, model, **given)
    return associate(
        seen, sampling=scene.sampling, labels=_detector(model).labels, extent=(scene.width, scene.height)
    )


def print_row(name: str, tallies: list[Tally], extra: str = "") -> None:
    measures = Tally.pool(tallies).measures()
    rates = "  ".join(f"{key} {measures[key]:5.1f}" for key in ("MOTA", "IDF1"))
    counts = "  ".join(f"{key} {measures[key]:5}" for key in ("TP", "FP", "FN", "switches"))
    print(f"{name:26}{rates}  {counts}  {extra}", flush=True)


def chosen_cases(description: str, cases: Iterable[str]) -> tuple[list[str], str]:
    """The cases and the model that the command line asks for."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", default=list(cases), metavar="CASE")
    parser.add_argument("--model", default="jdt")
    arguments = parser.parse_args()
    return arguments.cases, arguments.model
