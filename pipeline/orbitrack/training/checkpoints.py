"""The state of a training, saved so that a killed one can go on."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import nn


def checkpoint_for(folder: Path, name: str, *causes: object) -> Path:
    """A file named after all that shapes the result, so that no other training goes on from it."""
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{name}-{hashlib.sha256(json.dumps(causes).encode()).hexdigest()[:12]}.safetensors"


def save_checkpoint(
    path: Path, network: nn.Module, optimisers: Sequence[torch.optim.Optimizer], rounds: int
) -> None:
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    for index, optimiser in enumerate(optimisers):
        for parameter, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{parameter}/{name}": tensor for name, tensor in state.items()}
    partial = path.with_suffix(".partial")
    safetensors.torch.save_file(tensors | {"rounds": torch.tensor(rounds)}, partial)
    partial.replace(path)


def restore_checkpoint(path: Path, network: nn.Module, optimisers: Sequence[torch.optim.Optimizer]) -> int:
    tensors = safetensors.torch.load_file(path)
    network.load_state_dict({name: tensors[f"network/{name}"] for name in network.state_dict()})
    for index, optimiser in enumerate(optimisers):
        state: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        for key in tensors:
            if key.startswith(f"{index}/"):
                _, parameter, name = key.split("/")
                state[int(parameter)][name] = tensors[key]
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return int(tensors["rounds"])
