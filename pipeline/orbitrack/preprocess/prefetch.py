"""Reads frames once, ahead of need, and holds them in memory or in a spill file."""

import mmap
import os
import tempfile
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import chain
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from orbitrack.preprocess.blocks import BLOCK
from orbitrack.preprocess.masks import PreparedFrame, prepare
from orbitrack.preprocess.radiometry import Survey
from orbitrack.preprocess.regions import Regions
from orbitrack.preprocess.resample import Uploaded, placed
from orbitrack.types import Footage, Frame, Window


class Slot(NamedTuple):
    """Where an array lies in a spill file."""

    offset: int
    nbytes: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class SpillFile:
    """A temporary file for arrays that don't fit in memory. Freed slots are reused."""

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


MEMORY_BYTES = 500 * 2**20
"""Frames beyond this wait in a temporary file."""
_HELD_IN_ORDER = 3 * BLOCK
"""About how many frames are held at once when all are read in order."""


class _Spilled(NamedTuple):
    pixels: Slot
    valid: Slot | None


class _Held(NamedTuple):
    frame: PreparedFrame | Uploaded | _Spilled
    mosaic: PreparedFrame | _Spilled
    survey: Survey
    nbytes: int
    """In memory."""


@cache
def _reader_of(process: int) -> ThreadPoolExecutor:
    """One lasting thread, since each new one would leave another of malloc's arenas full of freed frames."""
    return ThreadPoolExecutor(1)


def _portions(needs: Sequence[Sequence[int]], in_order: bool) -> list[list[int]]:
    """What to read for each block. In order, that includes what lies between the frames that it needs."""
    unread, portions = set(chain(*needs)), []
    for numbers in needs:
        portions.append(sorted(unread.intersection(range(numbers[-1] + 1) if in_order else numbers)))
        unread.difference_update(portions[-1])
    return portions


def _read_with_regions(
    footage: Footage, numbers: Sequence[int], window: Window, regions: Regions, cell: float
) -> Iterator[tuple[PreparedFrame, PreparedFrame]]:
    """Each frame's window and its mosaic of regions. They are one object if both are the whole frame."""
    whole = Window(0, 0, footage.width, footage.height)
    windows = list(dict.fromkeys([window, *regions.windows]))
    if window != whole and footage.reads_windows:
        read = zip(*(footage.read(numbers, part) for part in windows), strict=True)
        frames: Iterator[Sequence[Frame]] = read
    else:
        frames = ([frame.crop(part) for part in windows] for frame in footage.read(numbers))
    for parts in frames:
        prepared = {part: prepare(frame, cell) for part, frame in zip(windows, parts, strict=True)}
        yield prepared[window], regions.mosaic([prepared[part] for part in regions.windows])


class PrefetchBuffer:
    """The frames that each block needs, read in a thread while the block before it is detected.

    `needs` holds the frame numbers for each block. Call `fill` before a block and `advance` after it.
    """

    def __init__(
        self, footage: Footage, needs: Sequence[Sequence[int]], window: Window, cell: float, device: str
    ) -> None:
        self.regions = Regions(footage.width, footage.height)
        self._device = device
        self._needs, self._uses = deque(needs), Counter(chain(*needs))
        # Skipping ahead and coming back holds half as much, in more requests. Video would be decoded twice.
        in_order = footage.seek_interval > 1 or _HELD_IN_ORDER * window.width * window.height < MEMORY_BYTES
        self._portions = deque(_portions(needs, in_order))
        passes = [sorted(self._uses)] if in_order else list(filter(None, self._portions))
        self._unread = chain.from_iterable(
            _read_with_regions(footage, numbers, window, self.regions, cell) for numbers in passes
        )
        self._held: dict[int, _Held] = {}
        self._spill_file = SpillFile()
        self._ahead: Future[None] | None = None

    def fill(self) -> None:
        if self._ahead:
            self._ahead.result()
        else:
            self._read()

    def advance(self) -> None:
        """Release a block. The next is decoded, and copied to the device, while the caller detects."""
        for number in self._needs.popleft():
            self._uses[number] -= 1
            if not self._uses[number]:
                self._drop(number)
        if self._portions:
            self._ahead = _reader_of(os.getpid()).submit(self._read)

    def _read(self) -> None:
        for number in self._portions.popleft():
            self._held[number] = self._hold(*next(self._unread))

    def _hold(self, frame: PreparedFrame, mosaic: PreparedFrame) -> _Held:
        nbytes = frame.nbytes + (0 if mosaic is frame else mosaic.nbytes)
        survey = Survey.of(mosaic)  # Once, while the frame is still in the processor's cache.
        if nbytes + sum(held.nbytes for held in self._held.values()) <= MEMORY_BYTES:
            return _Held(placed(frame, self._device), mosaic, survey, nbytes)
        spilled = self._spill(frame)
        return _Held(spilled, spilled if mosaic is frame else self._spill(mosaic), survey, 0)

    def _spill(self, frame: PreparedFrame) -> _Spilled:
        put = self._spill_file.put
        return _Spilled(put(frame.pixels), None if frame.valid is None else put(frame.valid))

    def _restored(self, spilled: _Spilled) -> PreparedFrame:
        get = self._spill_file.get
        return PreparedFrame(get(spilled.pixels), None if spilled.valid is None else get(spilled.valid))

    def frame(self, number: int) -> PreparedFrame | Uploaded:
        held = self._held[number].frame
        return placed(self._restored(held), self._device) if isinstance(held, _Spilled) else held

    def mosaic(self, number: int) -> PreparedFrame:
        held = self._held[number].mosaic
        return self._restored(held) if isinstance(held, _Spilled) else held

    def survey(self, number: int) -> Survey:
        return self._held[number].survey

    def _drop(self, number: int) -> None:
        parts = self._held.pop(number)[:2]
        for slot in {slot for part in parts if isinstance(part, _Spilled) for slot in part if slot}:
            self._spill_file.free(slot)

    def close(self) -> None:
        if self._ahead:
            wait([self._ahead])
        # Dropping the reader closes it, which hands a video's decoder on to the next unit.
        del self._unread
        self._held.clear()
        self._spill_file.close()
