"""Image files as frames: a folder of them, a single one or a TIFF stack, with their sidecars."""

import io
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import simplejpeg

from orbitrack.geo.sensor_models import SensorModels
from orbitrack.io import formats, names, storage
from orbitrack.io.readers.base import (
    BATCH_BYTES,
    FrameLayout,
    Header,
    Source,
    brightness,
    check_compression,
    check_count,
    colour_bands,
    wrap_errors,
)
from orbitrack.io.readers.plain_tiff import BYTE_ORDERS, plain_tiff
from orbitrack.io.sidecars import read_frame_index, read_rpc, read_sequence_rate, read_world_file
from orbitrack.io.timeline import Clock
from orbitrack.types import Frame, Window

_JPEG, _PNG = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"
_END_OF_JPEG = b"\xff\xd9"
_OWN_JPEG, _OWN_PNG, _OWN_TIFF = _OWN = "simplejpeg", "OpenCV", "NumPy"
"""In place of a GDAL driver's name. These decode faster, and spare the 0.2 s of importing rasterio."""
_HEADER_BYTES = 8192
_PNG_BANDS = {0: 1, 2: 3, 3: 3, 4: 1, 6: 3}  # By colour type. Transparency becomes the mask.
_SAMPLED_HEADERS = 8
_SIZE_SLACK = 16  # Pixels by which a frame may differ from the usual size.


class _Image(NamedTuple):
    """Where a frame is stored."""

    name: str
    driver: str
    width: int
    height: int
    bands: int
    page: int
    """Its offset in a TIFF stack, or 0."""


class ImageSource(Source):
    """Frames that are a little smaller than the largest are padded at the right and bottom, and masked."""

    def __init__(
        self, location: str, base: str, files: Sequence[str], sidecars: Sequence[str], size: int
    ) -> None:
        """`files` and `sidecars` are paths below `base`, and `size` is their total in bytes."""
        self.location, self._base = location, base
        check_count(len(files))
        self._with_sidecars = {
            names.stem(n) for n in sidecars if formats.has_suffix(n, formats.GDAL_SIDECARS)
        }
        headers = self._read_headers(files)
        self._images = [
            _Image(name, header.driver, header.width, header.height, header.bands, page)
            for name, header in headers.items()
            for page in header.pages or [0]
        ]
        self.layout = self._find_layout(headers, size)
        self.reads_windows = all(header.is_tiled for header in headers.values()) and not storage.in_zip(
            self._url(files[0])
        )
        self.stores_brightness = any(image.driver == _OWN_JPEG and image.bands > 1 for image in self._images)
        self.pixel_aspect = headers[files[0]].pixel_aspect
        self.clock = Clock(names.frame_numbers(files)) if len(files) == len(self._images) else Clock()
        if 1 < len(files) < len(self._images):
            self.notes += (f"the pages of its {len(files)} TIFF stacks were taken as one sequence",)
        first_frames = {image.name: frame for frame, image in reversed(list(enumerate(self._images)))}
        placed = {first_frames[name]: header for name, header in headers.items()}
        self.sensor_models = SensorModels(
            transform={frame: header.transform for frame, header in placed.items() if header.transform},
            rpc={frame: header.rpc for frame, header in placed.items() if header.rpc},
            gcps={frame: header.gcps for frame, header in placed.items() if header.gcps},
        )
        self._read_sidecars(
            sidecars, {names.stem(name): frame for name, frame in first_frames.items()}, headers[files[0]].crs
        )

    def read_bands(self, indices: Sequence[int], window: Window) -> Iterator[Frame]:
        return self._read(indices, window, grey=False)

    def read_brightness(self, indices: Sequence[int], window: Window) -> Iterator[Frame]:
        return self._read(indices, window, grey=True)

    def _read(self, indices: Sequence[int], window: Window, grey: bool) -> Iterator[Frame]:
        # The pages of a stack share one opening of its file, as far as they fit in memory.
        at_once = max(1, BATCH_BYTES // self.layout.frame_bytes // 2)
        batches = (
            [self._images[index] for index in batch]
            for _, batch in groupby(indices, lambda index: (self._images[index].name, index // at_once))
        )
        depth = 2 if self._images[0].page else min(storage.MAX_REQUESTS, 2 * at_once)
        for frames in storage.prefetch(partial(self._decode, window, grey), batches, self._base, depth):
            yield from (self._fitted(frame, window, grey) for frame in frames)

    def _fitted(self, frame: Frame, window: Window, grey: bool) -> Frame:
        pixels = frame.pixels
        if grey:
            pixels = brightness(pixels, self.layout.colours if pixels.shape[2] > 1 else (0,))
        elif pixels.shape[2] < self.layout.bands:
            pixels = pixels.repeat(self.layout.bands, axis=2)
        padding = [(0, window.height - pixels.shape[0]), (0, window.width - pixels.shape[1])]
        if pixels.shape[:2] == (window.height, window.width):
            return Frame(pixels, frame.valid)
        valid = np.ones(pixels.shape[:2], bool) if frame.valid is None else frame.valid
        return Frame(np.pad(pixels, padding + [(0, 0)] * (pixels.ndim - 2)), np.pad(valid, padding))

    def _decode(self, window: Window, grey: bool, images: Sequence[_Image]) -> list[Frame]:
        """As much of the window as lies in these frames, which are in one file."""
        name, driver, width, height, bands, _ = images[0]
        url = self._url(name)
        with wrap_errors(url):
            data = storage.read_bytes(url) if driver in _OWN else b""
            if driver == _OWN_JPEG and (quick := _jpeg_header(data)) != self._usual:
                header = quick or read_header(url)  # Its own may not have been among those that were read.
                self._check_like_the_rest(header)
                driver, width, height, bands = (
                    header.driver,
                    header.width,
                    header.height,
                    min(header.bands, bands),
                )
            if driver == _OWN_JPEG:
                frames = [_decode_jpeg(data, grey or bands == 1)] * len(images)
            elif driver == _OWN_PNG:
                frames = [_decode_png(data, bands == 1)] * len(images)
            elif driver == _OWN_TIFF:
                frames = [_decode_tiff(data)] * len(images)
            else:
                from orbitrack.io.readers.rasters import read_raster

                left, top = window[:2]
                part = Window(left, top, min(window.width, width - left), min(window.height, height - top))
                pages = [image.page for image in images]
                read = partial(read_raster, url, driver, self._has_sidecars(name), (width, height), pages)
                if self.reads_windows and min(part[2:]) > 0 and part[2:] != (width, height):
                    return read(part)
                frames = read(None)
            if frames[0].pixels.shape[:2] != (height, width):
                raise ValueError("it changed while it was being read")
        return [frame.crop(window) for frame in frames]

    def _url(self, name: str) -> str:
        return storage.join(self._base, name)

    def _has_sidecars(self, name: str) -> bool:
        return bool(self._with_sidecars) and names.stem(name) in self._with_sidecars

    def _read_headers(self, files: Sequence[str]) -> dict[str, Header]:
        """If a sample of a long sequence shows JPEGs of one size, it stands for the rest.

        That halves the requests to a remote store. Each frame is still checked when it is decoded.
        """

        def read(names: Sequence[str]) -> dict[str, Header]:
            return dict(zip(names, storage.prefetch(self._read_header, names, self._base), strict=True))

        sample = read([*files[: -1 : len(files) // _SAMPLED_HEADERS + 1], files[-1]])
        first = sample[files[0]]
        if first.driver == _OWN_JPEG and not self._with_sidecars and all(h == first for h in sample.values()):
            return dict.fromkeys(files, first)
        sample |= read([name for name in files if name not in sample])
        return {name: sample[name] for name in files}

    def _read_header(self, name: str) -> Header:
        with wrap_errors(self._url(name)):
            return read_header(self._url(name), self._has_sidecars(name))

    def _find_layout(self, headers: dict[str, Header], total_bytes: int) -> FrameLayout:
        kinds = Counter((h.width, h.height, h.dtype) for h in headers.values())
        richest = max(headers.values(), key=lambda header: header.bands)
        (width, height, dtype), _ = kinds.most_common(1)[0]
        self._usual = Header(richest.driver, width, height, richest.bands, dtype)
        for name, header in headers.items():
            with wrap_errors(self._url(name)):
                check_compression(header.width, header.height, total_bytes)
                self._check_like_the_rest(header)
        if len(headers) > 1 and len(self._images) == 2 * len(headers):
            raise ValueError(
                "each of its files has two pages, so the second may be a mask; keep one page a file"
            )
        colours = colour_bands(richest.labels or [""] * richest.bands)
        height, width = (
            max(image.height for image in self._images),
            max(image.width for image in self._images),
        )
        return FrameLayout(len(self._images), height, width, richest.bands, dtype, colours)

    def _check_like_the_rest(self, header: Header) -> None:
        usual = self._usual
        if max(abs(header.width - usual.width), abs(header.height - usual.height)) > _SIZE_SLACK:
            raise ValueError(
                f"it is {header.width}x{header.height} among frames of {usual.width}x{usual.height}; move it "
                "out of the folder if it is not one of them, or give --stills to make each image a scene"
            )
        is_convertible = header.bands in (1, usual.bands) or (
            header.driver in (_OWN_JPEG, _OWN_PNG) and usual.bands == 1
        )
        if header.dtype != usual.dtype or not is_convertible:
            raise ValueError(
                f"it has {header.bands} bands of {header.dtype} "
                f"among frames with {usual.bands} of {usual.dtype}"
            )

    def _read_sidecars(self, sidecars: Sequence[str], frames: dict[str, int], crs: str) -> None:
        def fetch(name: str) -> bytes:
            with wrap_errors(self._url(name)):
                return storage.read_bytes(self._url(name))

        models = self.sensor_models
        wanted = [name for name in sidecars if not formats.has_suffix(name, formats.GDAL_SIDECARS)]
        for name, data in zip(wanted, storage.prefetch(fetch, wanted, self._base), strict=True):
            frame = frames.get(names.stem(name), 0)
            with wrap_errors(self._url(name)):
                if formats.has_suffix(name, (formats.FRAME_INDEX,)):
                    self._apply_index(data)
                elif formats.has_suffix(name, (formats.SEQUENCE_INFO,)):
                    self._apply_sequence_info(data)
                elif formats.has_suffix(name, formats.WORLD_FILES):
                    models.transform.setdefault(frame, read_world_file(data))
                elif formats.has_suffix(name, formats.RPC_FILES):
                    models.rpc[frame] = read_rpc(data)
                else:
                    crs = crs or data.decode("utf-8-sig").strip()
        models.transform.update(
            {f: replace(one, crs=crs) for f, one in models.transform.items() if not one.crs}
        )

    def _apply_index(self, data: bytes) -> None:
        rows = read_frame_index(data, [image.name for image in self._images])
        if not rows and len(self._images) > 1:
            raise ValueError(
                "no row gives a datetime or geom for a frame; "
                f"its names must be such as {self._images[0].name}"
            )
        self.sensor_models.footprint.update(
            {frame: row.footprint for frame, row in rows.items() if row.footprint}
        )
        times = {frame: row.time for frame, row in rows.items() if row.time}
        for frame, image in enumerate(self._images if times else ()):
            if frame not in times:
                raise ValueError(f"it gives no datetime for {image.name}; add a row, or remove that frame")
        if times:
            seconds = [(times[frame] - times[0]).total_seconds() for frame in range(len(times))]
            self.clock = Clock(self.clock.numbers, seconds, times[0], formats.FRAME_INDEX)

    def _apply_sequence_info(self, data: bytes) -> None:
        try:
            fps = read_sequence_rate(data)
        except ValueError as error:
            self.notes += (f"the rate in {formats.SEQUENCE_INFO} was not used: {error}",)
            return
        if fps and self.clock.seconds is None:
            self.clock = self.clock.at_rate(fps, len(self._images), formats.SEQUENCE_INFO)


def read_header(url: str, has_sidecars: bool = False) -> Header:
    """Raises ValueError if the file is not an image. Its content decides the format, and not its suffix."""
    head, header = storage.read_bytes(url, _HEADER_BYTES), None
    if not head:
        raise ValueError("it is empty")
    if head.startswith(_JPEG):
        # Thumbnails and colour profiles may push the size out of the head. GDAL gets the rarer kinds.
        header = _jpeg_header(head) or _jpeg_header(_tidied_jpeg(storage.read_bytes(url)))
    elif head.startswith(_PNG) and len(head) >= 26:
        header = _png_header(head)
    elif head[:4] in BYTE_ORDERS and not has_sidecars:
        header = _tiff_header(url, head)
    if header and not has_sidecars:
        return header
    from orbitrack.io.readers.rasters import read_raster_header

    raster = read_raster_header(url, has_sidecars)
    return (
        replace(header, transform=raster.transform, gcps=raster.gcps, rpc=raster.rpc, crs=raster.crs)
        if header
        else raster
    )


def _jpeg_header(data: bytes) -> Header | None:
    try:
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    across, down = struct.unpack(">HH", data[14:18]) if data[6:11] == b"JFIF\0" else (1, 1)
    bands = 1 if colour_space == "Gray" else 3
    # JFIF's fields are densities. Without a unit, FFmpeg writes and reads them as the pixel's own sides.
    aspect = (down / across if data[13] else across / down) if across and down else 1.0
    return Header(_OWN_JPEG, width, height, bands, pixel_aspect=aspect)


def _png_header(head: bytes) -> Header:
    width, height, depth, colour_type = struct.unpack(">IIBB", head[16:26])
    density = head.partition(b"IDAT")[0].partition(b"pHYs")[2][:9]
    across, down, unit = struct.unpack(">IIB", density) if len(density) == 9 else (1, 1, 0)
    aspect = (down / across if unit else across / down) if across and down else 1.0
    bands, dtype = _PNG_BANDS.get(colour_type, 0), "uint16" if depth > 8 else "uint8"
    return Header(_OWN_PNG, width, height, bands, dtype, pixel_aspect=aspect)


def _tiff_header(url: str, head: bytes) -> Header | None:
    with storage.open_file(url) if storage.is_local(url) else io.BytesIO(head) as file:
        if not (tiff := plain_tiff(file)):
            return None
    height, width, bands = tiff.shape
    return Header(_OWN_TIFF, width, height, bands, tiff.dtype.name)


def _decode_tiff(data: bytes) -> Frame:
    if not (tiff := plain_tiff(io.BytesIO(data))):
        raise ValueError("it changed while it was being read")
    return Frame(tiff.pixels(data))


def _decode_jpeg(data: bytes, grey: bool) -> Frame:
    """Strict, so that damaged data raises instead of turning grey. EXIF rotation is ignored."""

    def decode(data: bytes) -> Frame:
        _jpeg_header(data)  # Checks the size before it is allocated.
        return Frame(simplejpeg.decode_jpeg(data, "GRAY" if grey else "RGB", strict=True))

    try:
        return decode(data)
    except ValueError:
        # libjpeg reports only its first complaint, so a harmless one is removed rather than ignored.
        scan = _tidied_jpeg(data).removesuffix(_END_OF_JPEG)
        for padding in range(4):  # The scan's own last bytes may look like padding.
            with suppress(ValueError):
                return decode(scan[: len(scan.rstrip(scan[-1:])) + padding] + _END_OF_JPEG)
        raise


def _tidied_jpeg(data: bytes) -> bytes:
    """The file without metadata, stray bytes between its segments or a trailer, and with its end marker."""
    segments, position, is_baseline = [_JPEG], 2, False
    while 0 < (position := data.find(b"\xff", position)) < len(data) - 4:
        marker = data[position + 1]
        if marker in (0x00, 0xFF):
            position += 1
            continue
        end = position + 2 + int.from_bytes(data[position + 2 : position + 4])
        is_baseline |= marker in (0xC0, 0xC1)
        if marker == 0xDA:  # Start of scan. Its last three bytes mean nothing in a baseline file.
            segments += [data[position : end - 3], b"\0?\0" if is_baseline else data[end - 3 : end]]
            return b"".join([*segments, data[end:].partition(_END_OF_JPEG)[0], _END_OF_JPEG])
        if not 0xE0 <= marker <= 0xED:  # APP14 stays, as it names the colour space.
            segments.append(data[position:end])
        position = end
    return data


def _decode_png(data: bytes, grey: bool) -> Frame:
    import cv2

    image = None
    # A file that lacks only its closing chunk holds all its pixels.
    for ending in b"", b"\0\0\0\0IEND\xaeB`\x82":
        with suppress(cv2.error):
            if (
                image := cv2.imdecode(np.frombuffer(data + ending, np.uint8), cv2.IMREAD_UNCHANGED)
            ) is not None:
                break
    if image is None:
        raise ValueError("its PNG data is damaged or cut short")
    if image.ndim == 2:
        return Frame(image[..., None])
    valid = image[..., 3] > 0 if image.shape[2] == 4 else None
    return Frame(image[..., :1] if grey else cv2.cvtColor(image, cv2.COLOR_BGR2RGB), valid)
