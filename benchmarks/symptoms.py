"""Fits the baselines against which `quality` judges a scene's symptoms, to undamaged simulated towns.

    python -m benchmarks.symptoms [--model WEIGHTS] [--write]

`--write` puts them in the configuration. Run it whenever the default model, preprocessing or the linker
changes. Half of the towns are in fair conditions and half in any, and those that track badly are left out.
"""

import argparse
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.clips import observed
from benchmarks.quality import SIDE, fair_conditions
from benchmarks.sensors import moved
from orbitrack.evaluation.measures import evaluate
from orbitrack.models.cards import describe
from orbitrack.preprocess import config
from orbitrack.preprocess.symptoms import OF_THE_IMAGE, measure_symptoms
from orbitrack.simulation.conditions import Conditions
from orbitrack.simulation.scene import simulate
from orbitrack.trackers.association import associate

SEEDS, MIN_MOTA = range(7000, 7400), 70


def usual_symptoms(model):
    labels, extent = describe(model).labels, (SIDE, SIDE)
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        conditions = Conditions.varied(rng, "town") if seed % 2 else fair_conditions(rng)
        # Lower rates have a network of their own, whose scores are higher.
        conditions = replace(conditions, gsd=1, fps=max(conditions.fps, 10))
        town = simulate(seed, *extent, int(rng.integers(32, 80)), conditions)
        frames, truth = moved(
            np.stack(list(map(town.image, range(town.frame_count)))), town.truth(), np.eye(3)
        )
        scene, seen = observed(frames, model, fps=conditions.fps, gsd=1)
        tracks = associate(seen, sampling=scene.sampling, extent=extent)
        has_traffic = (truth.score > 0).sum() >= 3 * len(frames)
        if has_traffic and evaluate(truth, tracks, "centre:5").measures()["MOTA"] >= MIN_MOTA:
            yield measure_symptoms(
                seen.camera,
                tracks,
                labels,
                scene.sampling,
                extent=extent,
                detections=seen.detections,
                usual_scores=True,
            )


def fit(name, scenes):
    """Least squares of one symptom on the crowding, which can't affect the image."""
    shift = config.BASELINES[name].shift
    crowding, values = np.array([(s.crowding, s.values[name]) for s in scenes if name in s.values]).T
    logs = np.log(values + shift)
    slope, mean = (0, logs.mean()) if name in OF_THE_IMAGE else np.polyfit(crowding, logs, 1)
    deviation = (logs - slope * crowding).std()
    return config.Baseline(shift, *np.round([mean, slope, deviation], 4).tolist())


def write(baselines):
    path = Path(config.__file__)
    source = path.read_text()
    for name, baseline in baselines.items():
        source = re.sub(rf'"{name}": Baseline\(.*\)', f'"{name}": {baseline}', source)
    path.write_text(source)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="jdt")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    scenes = list(usual_symptoms(arguments.model))
    baselines = {name: fit(name, scenes) for name in config.BASELINES}
    print(
        f"Fitted to {len(scenes)} towns. The value that is a strong symptom, in light and in crowded traffic:"
    )
    for name, (shift, mean, slope, deviation) in baselines.items():
        limits = np.exp(mean + slope * np.array([0, 0.5]) + config.QUALITY.max_distance * deviation) - shift
        print(f"  {name:10}{limits[0]:8.3f}{limits[1]:8.3f}")
    distances = np.array([scene.distance(baselines) for scene in scenes])
    print(f"{(distances > config.QUALITY.max_distance).mean():.1%} of these towns lie beyond the limit")
    if arguments.write:
        write(baselines)


if __name__ == "__main__":
    main()
