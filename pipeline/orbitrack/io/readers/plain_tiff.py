"""TIFFs that hold one uncompressed image and nothing else. Their pixels are an array as they lie."""

import struct
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from orbitrack.io.readers.base import MAX_SIDE

BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_NUMBER_TYPES = {3: "H", 4: "I", 5: "II"}
_WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _OFFSETS, _BANDS, _BYTE_COUNTS = 256, 257, 258, 262, 273, 277, 279
_X_RESOLUTION, _Y_RESOLUTION = 282, 283
_READ = {_WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _OFFSETS, _BANDS, _BYTE_COUNTS, _X_RESOLUTION, _Y_RESOLUTION}
_ONE_IF_PLAIN = {259, 266, 274, 284, 339}
"""Compression, order of bits, orientation, interleaving of bands, and number format."""
_IGNORED = {254, 269, 270, 271, 272, 278, 296, 297, 305, 306, 315, 33432}
"""Descriptions, and the height of a strip. Any other tag may place or mask the image."""
_BANDS_BY_PHOTOMETRIC: dict[tuple[int, ...], int] = {(1,): 1, (2,): 3}


class PlainTiff(NamedTuple):
    offset: int
    shape: tuple[int, int, int]
    dtype: np.dtype[Any]

    def pixels(self, data: bytes) -> NDArray[Any]:
        """(height, width, bands), from the whole file."""
        if len(data) < self.offset + np.prod(self.shape) * self.dtype.itemsize:
            raise ValueError("it is damaged or cut short")
        return np.ndarray(self.shape, self.dtype, data, self.offset).astype(self.dtype.name)


def plain_tiff(file: IO[bytes]) -> PlainTiff | None:
    """Where the pixels lie, if they are grey or RGB integers in one piece. None for any other file."""
    try:
        order = BYTE_ORDERS[file.read(4)]
        tags = _read_tags(file, order)
        [width], [height], [bits] = tags[_WIDTH], tags[_HEIGHT], set(tags[_BITS])
        bands, offsets = _BANDS_BY_PHOTOMETRIC[tags[_PHOTOMETRIC]], tags[_OFFSETS]
        ends = np.add(offsets, tags[_BYTE_COUNTS]).tolist()
        is_plain = (
            bits in (8, 16)
            and tags.get(_BANDS, (1,)) == (bands,)
            and all(set(tags[tag]) == {1} for tag in tags.keys() & _ONE_IF_PLAIN)
            and tags.get(_X_RESOLUTION) == tags.get(_Y_RESOLUTION)
            and tuple(ends[:-1]) == offsets[1:]
            and ends[-1] - offsets[0] == height * width * bands * bits // 8
        )
    except (LookupError, ValueError, struct.error):
        return None
    return (
        PlainTiff(offsets[0], (height, width, bands), np.dtype(f"{order}u{bits // 8}")) if is_plain else None
    )


def _read_tags(file: IO[bytes], order: str) -> dict[int, tuple[int, ...]]:
    """The numbers in the image file directory. Empty if it has an unknown tag, or another follows it."""

    def read(code: str) -> tuple[Any, ...]:
        return struct.unpack(order + code, file.read(struct.calcsize(order + code)))

    file.seek(*read("I"))
    entries = [read("HHI4s") for _ in range(*read("H"))]
    if read("I") != (0,) or {tag for tag, *_ in entries} - _READ - _ONE_IF_PLAIN - _IGNORED:
        return {}
    tags = {}
    for tag, kind, count, field in entries:
        if tag not in _IGNORED:
            code = _NUMBER_TYPES[kind] * min(count, MAX_SIDE)  # There is at most a strip for each row.
            if struct.calcsize(order + code) <= len(field):
                tags[tag] = struct.unpack_from(order + code, field)
            else:
                file.seek(*struct.unpack(order + "I", field))
                tags[tag] = read(code)
    return tags
