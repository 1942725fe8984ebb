"""How often `quality` marks the scenes that damage has spoilt, and how often it marks clean ones.

python -m benchmarks.quality [--towns 72] [--seed 2 17] [--tuning] [--cache FOLDER]

Each small town is tracked clean, and then under a sixth of the kinds of damage, at a random severity. Every
third town is cut from a real clip, if those are at hand. A scene is spoilt if it loses 15 points of MOTA.
"""

import argparse
import pickle
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.clips import CLIPS, DATA, real_clip
from benchmarks.damage import HELD_OUT, TUNED, damaged
from benchmarks.sensors import moved
from orbitrack.engine import stages
from orbitrack.engine.units import cut
from orbitrack.evaluation.measures import evaluate
from orbitrack.io.overrides import Overrides
from orbitrack.io.scene import array_scene
from orbitrack.models.cards import describe
from orbitrack.models.registry import load_detector
from orbitrack.simulation.conditions import Conditions
from orbitrack.simulation.scene import simulate
from orbitrack.tables.result import Provenance
from orbitrack.types import Tracks

SIDE, FRAMES, SPOILT = 192, 48, 15
SEEDS = 2, 17
"""The checks were designed on seeds 0 and 1."""

_detector, _card = cache(load_detector), cache(describe)


class Trial(NamedTuple):
    kind: str
    is_held_out: bool
    is_spoilt: bool
    is_marked: bool


def fair_conditions(rng):
    traffic, level, blur, drift = rng.uniform((1, 1, 0.7, 0), (3, 4, 1.3, 1))
    quality = int(rng.integers(70, 96))
    return Conditions(traffic=traffic, noise=level, blur=blur, drift=drift, jpeg_quality=quality)


def town(number, rng):
    """Clean frames with at least three vehicles in view, and their tracks."""
    while True:
        if number % 3 == 2 and DATA.is_dir():
            frames, truth = real_clip(CLIPS[number % 9 == 8])
            start, top, left = rng.integers(np.subtract(frames.shape, (FRAMES, SIDE, SIDE)))
            truth = truth[(truth.frame >= start) & (truth.frame < start + FRAMES)]
            truth = replace(truth, frame=truth.frame - start, centre=truth.centre - (left, top))
            frames = frames[start : start + FRAMES, top : top + SIDE, left : left + SIDE]
        else:
            conditions = fair_conditions(rng)
            scene = simulate(int(rng.integers(10**6, 10**7)), SIDE, SIDE, FRAMES, conditions)
            frames, truth = np.stack([scene.image(frame) for frame in range(FRAMES)]), scene.truth()
        frames, truth = moved(frames, truth, np.eye(3))
        if (truth.score > 0).sum() >= 3 * FRAMES:
            return frames, truth


def track(frames, truth, fps=10, model="jdt", file=None):
    """The MOTA, and whether the scene is marked. What inference saw is kept in `file`, if one is given."""
    scene, card = array_scene(frames, Overrides(fps=fps, gsd=1)), _card(model)
    if file and file.exists():
        detected = pickle.loads(file.read_bytes())
    else:
        detected = {
            unit: stages.detect(scene, unit, _detector(model), tile=1024, device="cpu")
            for unit in cut(scene, len(frames))
        }
        if file:
            file.write_bytes(pickle.dumps(detected))
    result = stages.finalise(scene, detected, detected.__getitem__, card, card.tracker, Provenance())
    ids, numbers, x, y = (result.points[name].to_numpy() for name in ("track_id", "frame", "x", "y"))
    ones = np.ones(len(ids))
    tracks = Tracks(ids, numbers, np.c_[x, y], np.c_[ones, ones], ones, 0 * ids, ones < 0)
    is_marked = result.scenes["quality"][0].as_py() != "good"
    return evaluate(truth, tracks, "centre:5").measures()["MOTA"], is_marked


def scenes(number, seed, kinds):
    """The kind, frames, truth and rate of a clean town, and then of its damaged copies."""
    frames, truth = town(number, np.random.default_rng([seed, number]))
    yield "clean", frames, truth, 10
    for index, kind in list(enumerate(kinds))[number % 6 :: 6]:
        rng = np.random.default_rng([seed, number, 1 + index])
        yield kind, *damaged(kind, frames, truth, rng.uniform(0.15, 1), rng)


def trials(towns, seeds, kinds=TUNED + HELD_OUT, model="jdt", folder=None):
    for seed, number in product(seeds, range(towns)):
        for kind, *scene in scenes(number, seed, kinds):
            name = getattr(kind, "__name__", kind).replace("_", " ")
            mota, is_marked = track(*scene, model, folder and folder / f"{seed}-{number}-{name}.pickle")
            if kind == "clean":
                clean = mota
            yield Trial(name, kind in HELD_OUT, clean - mota >= SPOILT, is_marked)


def print_table(results):
    groups = defaultdict(list)
    for trial in results:
        totals = ["all held out" if trial.is_held_out else "all tuned", "all damaged"]
        for name in trial.kind, *totals * (trial.kind != "clean"):
            groups[name].append((trial.is_spoilt, trial.is_marked))
    print(f"{'':16}{'scenes':>8}{'spoilt':>8}{'marked':>8}{'others marked':>15}")
    for name in sorted(groups, key=lambda name: name.startswith("all")):
        spoilt, marked = np.array(groups[name]).T
        print(
            f"{name:16}{len(spoilt):8}{sum(spoilt):8}{(marked & spoilt).sum():8}{(marked & ~spoilt).sum():15}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--towns", type=int, default=72)
    parser.add_argument("--seed", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--model", default="jdt")
    parser.add_argument("--tuning", action="store_true", help="leave out the held-out kinds")
    parser.add_argument("--cache", type=Path, help="empty it when the model or preprocessing changes")
    arguments = parser.parse_args()
    if arguments.cache:
        arguments.cache.mkdir(parents=True, exist_ok=True)
    kinds = TUNED if arguments.tuning else TUNED + HELD_OUT
    print_table(trials(arguments.towns, arguments.seed, kinds, arguments.model, arguments.cache))
