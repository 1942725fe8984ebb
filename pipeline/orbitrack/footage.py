"""What the vision code needs of a video, wherever it is stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray


class Window(NamedTuple):
    """A rectangle of whole pixels."""

    left: int
    top: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """Rows and columns, to index an image with."""
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


@dataclass(frozen=True)
class Frame:
    """Pixels in the source's own number type, and which of them hold data (None: all do)."""

    pixels: NDArray[Any]
    valid: NDArray[np.bool_] | None = None

    def crop(self, window: Window) -> "Frame":
        return Frame(self.pixels[window.slices], None if self.valid is None else self.valid[window.slices])


@dataclass(frozen=True)
class Sampling:
    """How finely a scene samples time and the ground. None where the input doesn't say."""

    fps: float | None = None
    gsd: float | None = None
    """Metres per pixel."""


class Footage(Protocol):
    """Frames of one size, numbered from 0."""

    @property
    def frame_count(self) -> int: ...

    @property
    def height(self) -> int: ...

    @property
    def width(self) -> int: ...

    @property
    def reads_windows(self) -> bool:
        """Whether part of a frame costs less to read than all of it."""

    @property
    def seek_interval(self) -> int:
        """How many frames may have to be decoded to reach one."""

    def read(self, indices: Sequence[int], window: Window | None = None) -> Iterator[Frame]:
        """Yield the brightness, as one band, of each frame in `indices`, which ascend and may skip."""
