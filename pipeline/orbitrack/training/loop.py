"""Training in rounds. Each draws fresh examples, learns from them in all eight orientations, and is saved."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator

from orbitrack.training.checkpoints import restore_checkpoint, save_checkpoint
from orbitrack.training.examples import Example
from orbitrack.training.objective import Objective

log = logging.getLogger(__name__)

SITES_PER_STEP = 10_000
WARM_UP_STEPS = 50


def _optimisers(objective: Objective) -> list[torch.optim.Optimizer]:
    """Muon converges much sooner on the hidden matrices, and Adam takes the rest."""
    hidden = list(objective.network.convolutions.parameters())
    rest = [
        parameter for parameter in objective.parameters() if all(parameter is not other for other in hidden)
    ]
    return [
        torch.optim.Muon(hidden, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, weight_decay=0.01, fused=True),
    ]


def _batches(examples: Sequence[Example], rng: Generator) -> Iterator[tuple[float, list[Example]]]:
    """Each batch, and the share of the round that is done before it."""
    batch, sites, order = [], 0, rng.permutation(8 * len(examples))
    for done, index in enumerate(order):
        batch.append(examples[index // 8].turned(index % 8))
        sites += int(batch[-1].active.sum())
        if sites >= SITES_PER_STEP:
            yield (done + 1 - len(batch)) / len(order), batch
            batch, sites = [], 0


def fit(
    objective: Objective,
    draw: Callable[[int], Sequence[Example]],
    rounds: int,
    learning_rate: float,
    checkpoint: Path,
    device: str,
) -> None:
    """Train on `draw(0)`, `draw(1)` and so on, going on from `checkpoint` if it exists."""
    optimisers = _optimisers(objective.to(device).train())
    first = restore_checkpoint(checkpoint, objective, optimisers) if checkpoint.exists() else 0
    for number in range(first, rounds):
        history: dict[str, list[float]] = defaultdict(list)
        for step, (share, batch) in enumerate(_batches(draw(number), np.random.default_rng(number))):
            warmth = min(1, (step + 1) / WARM_UP_STEPS) if number == 0 else 1
            rate = learning_rate * warmth * min(1, 1.4 * (1 - (number + share) / rounds))
            parts = objective(batch, device)
            objective.zero_grad()
            torch.stack(list(parts.values())).sum().backward()
            torch.nn.utils.clip_grad_norm_(objective.network.parameters(), 2.0)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = rate
                optimiser.step()
            for name, value in parts.items():
                history[name].append(value.item())
        save_checkpoint(checkpoint, objective, optimisers, number + 1)
        means = ", ".join(f"{name} {np.mean(values):.3f}" for name, values in history.items())
        log.info("round %d of %d: %s", number + 1, rounds, means)
    objective.eval()
