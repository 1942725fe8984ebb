"""Training in epochs. Each is saved and seeded by its number, so a killed run ends as a whole one would."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import nn
from torch.utils.data import DataLoader, Dataset

from orbitrack.errors import OrbitrackError
from orbitrack.training.checkpoints import restore_checkpoint, save_checkpoint
from orbitrack.training.labelled.optimisers import METHODS
from orbitrack.training.labelled.samples import Sample, batched

log = logging.getLogger(__name__)

SHUFFLE_BYTES = 2**30
WARM_UP = 0.03
"""The share of training over which the learning rate rises."""
PROGRESS_SECONDS = 30

Draw = Callable[[Generator], list[Sample]]
"""Reads one still or one block of frames, and cuts samples from it."""


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch: int
    optimiser: str
    learning_rate: float
    seed: int


@dataclass(frozen=True)
class Machine:
    device: str = "cpu"
    workers: int = 0
    """Processes that prepare samples. They don't change the result."""


class _Draws(Dataset[list[Sample]]):
    def __init__(self, draws: Sequence[Draw], seeds: Sequence[Generator]) -> None:
        self._draws, self._seeds = draws, seeds

    def __getitem__(self, index: int) -> list[Sample]:
        return self._draws[index](self._seeds[index])


def _as_one(samples: list[Sample]) -> list[tuple[np.ndarray, np.ndarray, torch.dtype]]:
    """Tensors would each hold a file open on their way from a worker."""
    return [(planes.view(torch.uint8).numpy(), boxes.numpy(), planes.dtype) for planes, boxes in samples]


def _batches(
    draws: Sequence[Draw], size: int, workers: int, rng: Generator
) -> Iterator[tuple[float, list[Sample]]]:
    """Each batch, and the share of the epoch that is done in the middle of it."""
    order, drawn = rng.permutation(len(draws)).tolist(), _Draws(draws, rng.spawn(len(draws)))
    loader = DataLoader(drawn, None, sampler=order, num_workers=workers, collate_fn=_as_one)
    waiting, first = [], 0
    for count, parts in enumerate(loader, 1):
        waiting += [Sample(torch.tensor(raw).view(dtype), torch.tensor(boxes)) for raw, boxes, dtype in parts]
        if waiting and (count == len(draws) or len(waiting) * waiting[0].planes.nbytes > SHUFFLE_BYTES):
            groups = np.array_split(rng.permutation(len(waiting)), -(-len(waiting) // size))
            for index, group in enumerate(groups):
                done = first + (count - first) * (index + 0.5) / len(groups)
                yield done / len(draws), [waiting[row] for row in group]
            waiting, first = [], count


def fit(
    objective: nn.Module,
    size: int,
    draws_of: Callable[[int], Sequence[Draw]],
    schedule: Schedule,
    checkpoint: Path,
    machine: Machine,
) -> Iterator[int]:
    """Yield the number of each epoch as it is saved. `objective(images, boxes)` gives the losses by name."""
    method = METHODS[schedule.optimiser]
    optimisers = method.build(objective.to(machine.device))
    first = restore_checkpoint(checkpoint, objective, optimisers) if checkpoint.exists() else 0
    if first:
        log.info("going on from epoch %d, saved in %s", first, checkpoint)
    for epoch in range(first, schedule.epochs):
        rng = np.random.default_rng([schedule.seed, epoch])
        torch.manual_seed(rng.integers(2**32))
        history: dict[str, list[float]] = defaultdict(list)
        shown, heading = time.monotonic(), f"epoch {epoch + 1} of {schedule.epochs}"
        for share, samples in _batches(draws_of(epoch), schedule.batch, machine.workers, rng):
            done = (epoch + share) / schedule.epochs
            losses = objective.train()(*batched(samples, size, machine.device))
            _step(
                objective,
                losses,
                optimisers,
                schedule.learning_rate * min(done / WARM_UP, method.decay(done)),
            )
            for name, value in losses.items():
                history[name].append(value.item())
            if time.monotonic() - shown > PROGRESS_SECONDS:
                shown = time.monotonic()
                log.info("%s, %.0f%%: %s", heading, 100 * share, _means(history))
        save_checkpoint(checkpoint, objective, optimisers, epoch + 1)
        log.info("%s: %s", heading, _means(history))
        yield epoch + 1


def _step(
    objective: nn.Module,
    losses: dict[str, torch.Tensor],
    optimisers: list[torch.optim.Optimizer],
    rate: float,
) -> None:
    objective.zero_grad()
    torch.stack(list(losses.values())).sum().backward()
    if not nn.utils.clip_grad_norm_(objective.parameters(), 10.0).isfinite():
        raise OrbitrackError("training diverged, and the loss is no longer a number: lower --learning-rate")
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = rate
        optimiser.step()


def _means(history: dict[str, list[float]]) -> str:
    return ", ".join(f"{name} {np.mean(values):.3f}" for name, values in history.items())
