"""How much work goes into one operation."""

from collections.abc import Sequence

from torch import Tensor


def in_batches(rows: Tensor, size: int = 1024) -> Sequence[Tensor]:
    """A CPU is quickest on batches that stay in its cache, and a GPU on everything at once."""
    return rows.split(size) if rows.is_cpu else [rows]
