"""Arrays that wait in one temporary file, because a block of huge frames would not fit in memory."""

import mmap
import tempfile
from collections import defaultdict
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Slot(NamedTuple):
    offset: int
    nbytes: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Scratch:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._end = 0
        self._free: dict[int, list[int]] = defaultdict(list)

    def put(self, array: NDArray[Any]) -> Slot:
        if free := self._free[array.nbytes]:
            offset = free.pop()
        else:
            offset = self._end
            self._end += array.nbytes + -array.nbytes % mmap.ALLOCATIONGRANULARITY
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 - it lives until `close`
            self._file.seek(offset)
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"frames this large wait in {tempfile.gettempdir()}, which refused them ({error.strerror}): "
                "make room there, or set TMPDIR",
            ) from None
        return Slot(offset, array.nbytes, array.shape, array.dtype)

    def get(self, slot: Slot) -> NDArray[Any]:
        """Mapped and not copied, so it is good only until the slot is freed."""
        assert self._file
        pages = mmap.mmap(self._file.fileno(), slot.nbytes, access=mmap.ACCESS_COPY, offset=slot.offset)
        return np.frombuffer(pages, slot.dtype).reshape(slot.shape)

    def free(self, slot: Slot) -> None:
        self._free[slot.nbytes].append(slot.offset)

    def close(self) -> None:
        if self._file:
            self._file.close()
