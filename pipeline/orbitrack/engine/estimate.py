"""Estimates what a run would cost, from its scenes' headers and the output's own timings."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from orbitrack.engine.planner import Work
from orbitrack.engine.worker import Plan, Planned, Worker
from orbitrack.tables.store import Published

MAX_OPENED = 200
"""Beyond this many scenes, an even sample is opened, and stands for the rest by their bytes."""
# Core seconds for a million pixels, on the processor of docs/benchmarks.md, until an output has timings.
_DEFAULT_COST = {"jdt": 0.008, "hb-yolo": 0.06}
_DENSE_COST = 0.3


def estimate(work: Sequence[Work], published: Mapping[str, Published]) -> tuple[int, float]:
    """The frames that would go through the model, and the core seconds that they would take."""
    sample = work[:: -(-len(work) // MAX_OPENED)] if work else []
    costs = _measured_costs(published)

    def one(work: Work) -> tuple[float, float]:
        job = work.job._replace(
            overrides=replace(work.job.overrides, reference=None)
        )  # It would read pixels.
        planned = work.config and Worker(work.config, "cpu").perform(Plan(job, 1))
        if not (work.config and isinstance(planned, Planned)):
            return 0, 0  # It would fail at once.
        pixels, name = sum(unit.pixels for unit in planned.undetected), work.config.card.name
        cost = costs.get(name) or _DEFAULT_COST.get(name, _DENSE_COST)
        return pixels / (planned.scene.width * planned.scene.height), cost * pixels / 1e6

    with ThreadPoolExecutor() as pool:
        estimates = list(pool.map(one, sample))
    scale = _bytes(work) / (_bytes(sample) or 1)
    return round(scale * sum(frames for frames, _ in estimates)), scale * sum(
        seconds for _, seconds in estimates
    )


def _measured_costs(published: Mapping[str, Published]) -> dict[str, float]:
    """By model name, the seconds that a million pixels have taken in this output."""
    seconds: Counter[str] = Counter()
    pixels: Counter[str] = Counter()
    for row in published.values():
        if row.frame_count and row.width and row.height:
            name = row.model.partition("@")[0]
            seconds[name] += sum(json.loads(row.timings).values())
            pixels[name] += row.frame_count * row.width * row.height
    return {name: 1e6 * seconds[name] / pixels[name] for name in pixels}


def _bytes(work: Sequence[Work]) -> int:
    return sum(item.job.listed.size for item in work)
