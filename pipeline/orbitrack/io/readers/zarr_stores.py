"""Zarr v2 and v3 stores: Orbitrack's own, xarray's, and bare arrays."""

import math
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from gzip import BadGzipFile
from itertools import chain
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from orbitrack.geo.sensor_models import SensorModels
from orbitrack.io import storage
from orbitrack.io.overrides import Overrides
from orbitrack.io.readers.arrays import Axes, LabelledSource, batches, choose_frames
from orbitrack.io.readers.base import Source, wrap_errors
from orbitrack.io.readers.cf import Variable, read_nodata
from orbitrack.io.timeline import Clock, utc
from orbitrack.types import Flags, Frame, Window

Array = zarr.Array[Any]

ATTRIBUTE = "orbitrack"
FORMAT = 1

_BATCHES_AT_ONCE = 2
_ABSENT = 2**64 - 1  # In a shard's index.
_LEAST_STORED = 0.01
_MAX_CHUNK_BYTES = 2**31
# What Zarr and its codecs raise on damaged metadata and chunks, beside ValueError.
_DAMAGE = (RuntimeError, TypeError, KeyError, IndexError, OverflowError, EOFError, BadGzipFile, zlib.error)


def open_store(url: str) -> Store:
    fs, path = storage.filesystem(url)
    return LocalStore(path) if storage.is_local(url) else FsspecStore.from_mapper(fs.get_mapper(path))


def open_zarr(url: str) -> Source:
    with wrap_errors(url, *_DAMAGE):
        try:
            root = zarr.open(open_store(url).with_read_only(True), mode="r")
        except (FileNotFoundError, zarr.errors.NodeNotFoundError):
            raise ValueError(
                "it has no zarr.json, .zgroup or .zarray, so it is not a whole Zarr store"
            ) from None
        if isinstance(root, zarr.Group) and ATTRIBUTE in root.attrs:
            return OwnZarr(url, root)
        return ForeignZarr(url, root)


class OwnZarr(Source):
    """A store that Orbitrack wrote. It wrote every chunk, so one that is absent was lost."""

    reads_windows = True

    def __init__(self, url: str, root: zarr.Group) -> None:
        about: Any = root.attrs[ATTRIBUTE]
        if about["format"] > FORMAT:
            raise ValueError(f"it is in format {about['format']}, from a later Orbitrack; upgrade to read it")
        self.location = storage.redact(url)
        self._arrays = {
            role: zarr.open_array(root.store, path=name, mode="r") for role, name in about["arrays"].items()
        }
        frames, clock = self._arrays["frames"], about["clock"]
        self.layout = replace(Axes("tyxb").layout(frames), colours=tuple(about["colours"]))
        self.clock = Clock(**clock | {"start": clock["start"] and utc(clock["start"])})
        self.sensor_models = SensorModels.from_json(about["placements"])
        self.defaults = Overrides(**about["given"])
        self.stores_brightness = "brightness" in self._arrays
        self.gsd, self.pixel_aspect = about.get("gsd"), about.get("pixel_aspect", 1.0)
        self.outline = tuple((lon, lat) for lon, lat in about.get("outline", ()))
        self.missing_chunks, self.notes = about["missing_chunks"], tuple(about["notes"])
        for array in self._arrays.values():
            for place in np.argwhere(~_stored_files(url, array))[:1]:
                key = array.metadata.encode_chunk_key(tuple(place))
                raise ValueError(f"its chunk {array.path}/{key} is missing; ingest the scene again")

    def read_bands(self, indices: Sequence[int], window: Window) -> Iterator[Frame]:
        return self._read("frames", indices, window)

    def read_brightness(self, indices: Sequence[int], window: Window) -> Iterator[Frame]:
        if self.stores_brightness:
            return self._read("brightness", indices, window)
        return super().read_brightness(indices, window)

    def _read(self, role: str, indices: Sequence[int], window: Window) -> Iterator[Frame]:
        def read(batch: list[int]) -> Iterator[Frame]:
            selection = Axes("tyx").select(batch, window)
            pixels = _fetch(self.location, self._arrays[role], selection, batch)
            if "valid" in self._arrays:
                return map(Frame, pixels, _fetch(self.location, self._arrays["valid"], selection, batch))
            return map(Frame, pixels)

        parts = batches(indices, self.layout, window, 1)
        return chain.from_iterable(storage.prefetch(read, parts, self.location, _BATCHES_AT_ONCE))


class ForeignZarr(LabelledSource):
    """Another program's store. Writers leave out chunks that hold no data, so an absent one is masked."""

    def __init__(self, url: str, root: Array | zarr.Group) -> None:
        self.location = storage.redact(url)
        members = (
            {name: _variable(one) for name, one in root.arrays()} if isinstance(root, zarr.Group) else {}
        )
        frames = members[choose_frames(members)] if isinstance(root, zarr.Group) else _variable(root)
        super().__init__(frames, members, root.attrs)
        self._array, axes, layout = frames.data, self._axes, self.layout
        self._chunk = [axes.pick(self._array.chunks, letter) for letter in "tyxb"]
        self.reads_windows = self._chunk[1] < layout.height or self._chunk[2] < layout.width
        self.seek_interval = self._chunk[0]
        stored = axes.standard(_stored_chunks(url, self._array))
        self._chunks = np.asarray(stored[..., np.array(layout.colours) // self._chunk[3]].all(axis=3))
        self.missing_chunks = int((~stored).sum())
        if self.missing_chunks:
            self.notes += (
                f"{self.missing_chunks:,} of its {stored.size:,} chunks are absent and were masked",
            )

    def _fetch(self, selection: tuple[Any, ...], frames: Sequence[int]) -> NDArray[Any]:
        return _fetch(self.location, self._array, selection, frames)

    def _stored(self, index: int, window: Window) -> Flags | None:
        stored: Flags = self._chunks[index // self._chunk[0]]
        if stored.all():
            return None
        rows, columns = np.ogrid[window.slices]
        return np.asarray(stored[rows // self._chunk[1], columns // self._chunk[2]])


def _variable(array: Array) -> Variable:
    """The array with its dimensions' names and its fill value, wherever xarray keeps them."""
    attrs: dict[str, Any] = dict(array.attrs)
    is_xarrays = array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attrs
    if is_xarrays and array.dtype.kind in "uif" and read_nodata(attrs) is None:
        attrs["_FillValue"] = array.metadata.fill_value
    dims = getattr(array.metadata, "dimension_names", None) or attrs.get("_ARRAY_DIMENSIONS", ())
    return Variable(tuple(dims), array, attrs)


def _fetch(location: str, array: Array, selection: tuple[Any, ...], frames: Sequence[int]) -> NDArray[Any]:
    with wrap_errors(f"{storage.join(location, array.path)} in frames {frames[0]} to {frames[-1]}", *_DAMAGE):
        return np.asarray(array.oindex[selection])


def _stored_files(url: str, array: Array) -> Flags:
    """For each file of the array, which is a shard or else a chunk, whether it is there."""
    if math.prod(array.chunks) * array.dtype.itemsize > _MAX_CHUNK_BYTES:
        raise ValueError(f"its chunks of {array.chunks} are too large to read; rechunk it by frame")
    present = {
        entry.name for entry in storage.walk(storage.join(url, array.path)) if "." not in entry.name[:1]
    }
    present.discard("zarr.json")
    grid = [-(-size // step) for size, step in zip(array.shape, array.shards or array.chunks, strict=True)]
    if len(present) < _LEAST_STORED * math.prod(grid):
        raise ValueError(
            f"it declares {array.shape} in {math.prod(grid):,} chunks, but holds {len(present):,}"
        )
    return np.reshape(
        [array.metadata.encode_chunk_key(place) in present for place in np.ndindex(*grid)], grid
    )


def _stored_chunks(url: str, array: Array) -> Flags:
    """For each chunk, inside shards too, whether it is there. Zarr reads an absent one as fill.

    It has no public call for this, so the shards' indexes are read as its specification lays them out.
    """
    files = _stored_files(url, array)
    if array.shards is None:
        return files
    inner = [shard // chunk for shard, chunk in zip(array.shards, array.chunks, strict=True)]
    codec: Any = array.metadata.to_dict()["codecs"]
    settings = codec[0]["configuration"]
    size = 16 * math.prod(inner)
    checksum = 4 * any(step["name"] == "crc32c" for step in settings["index_codecs"])
    span = (0, size) if settings["index_location"] == "start" else (-size - checksum, None)
    fs, root = storage.filesystem(storage.join(url, array.path))

    def read_index(place: tuple[int, ...]) -> Flags:
        key = array.metadata.encode_chunk_key(place)
        index = fs.cat_file(f"{root}/{key}", start=span[0], end=span[1])[:size]
        if len(index) < size:
            raise ValueError(f"its shard {key} is cut short")
        held: Flags = np.frombuffer(index, "<u8")[::2].reshape(inner) != _ABSENT
        return held

    chunks = np.zeros(np.multiply(files.shape, inner), bool)
    places = [tuple(map(int, place)) for place in np.argwhere(files)]
    with ThreadPoolExecutor(10) as pool:
        for place, held in zip(places, pool.map(read_index, places), strict=True):
            chunks[tuple(slice(at * n, (at + 1) * n) for at, n in zip(place, inner, strict=True))] = held
    return chunks[
        tuple(slice(-(-size // step)) for size, step in zip(array.shape, array.chunks, strict=True))
    ]
