"""The batch size and the precision that suit a device."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

GPU_BATCH_FACTOR = 32
"""How many times larger than a CPU's a GPU's batches are, at most."""
GPU_BYTES_PER_FACTOR = 2**30
"""Of the card's memory, so a card with less than 32 GiB gets smaller batches."""


def batch_size(on_cpu: int, device: torch.device) -> int:
    """A CPU is quickest on batches that stay in its cache, and a GPU on as much as fits its memory."""
    return on_cpu * batch_factor(device)


@cache
def batch_factor(device: torch.device) -> int:
    if device.type != "cuda":
        return 1
    memory: int = torch.cuda.get_device_properties(device).total_memory
    return min(max(memory // GPU_BYTES_PER_FACTOR, 1), GPU_BATCH_FACTOR)


def pays_by_the_operation(tensor: Tensor) -> bool:
    """Whether launching an operation costs more than most operations' work, as it does on a GPU."""
    return batch_factor(tensor.device) > 1


def joined(batches: Sequence[Tensor]) -> Tensor:
    """`torch.cat`, without its copy of a lone batch."""
    return batches[0] if len(batches) == 1 else torch.cat(list(batches))


@lru_cache(maxsize=256)
def constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """A small table, which must not be changed. It is kept, since a GPU waits for each upload."""
    with torch.inference_mode(False):
        return torch.tensor(values, device=device)


def in_batches(rows: Tensor, size: int = 1024) -> Sequence[Tensor]:
    """`size` rows at a time on a CPU."""
    return torch.split(rows, batch_size(size, rows.device))


def to_host(columns: Mapping[str, Tensor]) -> dict[str, NDArray[Any]]:
    """Columns of equal length as arrays, for which a GPU is waited for only once."""
    return all_to_host([columns])[0]


def all_to_host(tables: Sequence[Mapping[str, Tensor]]) -> list[dict[str, NDArray[Any]]]:
    """`to_host` for several tables, with one wait for them all."""
    copies = [{name: column.to("cpu", non_blocking=True) for name, column in own.items()} for own in tables]
    if any(column.is_cuda for own in tables for column in own.values()):
        torch.cuda.current_stream().synchronize()
    return [{name: copy.numpy() for name, copy in own.items()} for own in copies]


@cache
def fastest_dtype(device_type: str) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively, since emulating it is slower than float32."""
    if device_type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    is_capped = torch.backends.cpu.get_cpu_capability() != "AVX512"
    return (
        torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") and not is_capped else torch.float32
    )


def autocast(inputs: Tensor) -> torch.autocast:
    """Mixed precision, so that float32 weights can read `inputs`, if those are in bfloat16."""
    return torch.autocast(inputs.device.type, torch.bfloat16, enabled=inputs.dtype == torch.bfloat16)
