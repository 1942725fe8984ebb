"""Video in any container that FFmpeg reads, with its own timestamps.

A frame is known by the number of its packet in the file. Timestamps can't serve for that: AVI stores none
for reordered frames, raw streams store none at all, and seeking by them lands only roughly.
"""

import re
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, cast
from weakref import WeakSet, finalize

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from orbitrack.geo.sensor_models import SensorModels
from orbitrack.io import storage
from orbitrack.io.readers.base import (
    FrameLayout,
    Source,
    brightness,
    check_compression,
    check_count,
    check_size,
    wrap_errors,
)
from orbitrack.io.timeline import TIMESTAMPS, Clock
from orbitrack.types import Frame, Window

# Playlists and the like would make FFmpeg open other files and hosts. The rest draw text, or read stills.
_REFUSED = re.compile(
    "concat|hls|dash|imf|sdp|rtp|rtsp|sap|lavfi|vobsub|mlv|webm_dash_manifest|avisynth|vapoursynth"
    "|tty|bin|xbin|adf|idf|ico|image2.*|.*_pipe"
)
_OPTIONS = {
    "format_whitelist": ",".join(name for name in av.formats_available if not _REFUSED.fullmatch(name)),
    "protocol_whitelist": "none",
}
# H.264 and HEVC escape every run of zeros, except for padding before a start code.
_ZEROS, _HOLE = bytes(64), re.compile(rb"(?<!\0)\0{64,}+[^\1]")
_PLANAR_BYTES = re.compile(r"yuvj?4\d\dp")
"""The pixel formats whose first plane is the brightness, in bytes."""
_BLACK, _TO_FULL_RANGE = 16, 255 / 219
_REQUEST_BYTES = 2**22
_FRAME_CACHE_BYTES = 2**28
_IDLE_DECODERS = 2


class _Packet(NamedTuple):
    number: int
    position: int | None
    size: int
    pts: int | None
    dts: int | None
    is_keyframe: bool
    is_hidden: bool
    """Whether an edit list hides its frame, which may still be needed to decode others."""


class _Keyframe(NamedTuple):
    frame: int
    packet: _Packet


class _File:
    def __init__(self, url: str, block_size: int = _REQUEST_BYTES) -> None:
        self._file = storage.open_file(url, block_size)
        try:
            self._open()
        except BaseException:
            self._file.close()
            raise

    def packets(self) -> Iterator[Any]:
        self._is_at_start = False
        return (packet for packet in self.container.demux(self.stream) if packet.size)

    def decode(self, first: _Packet) -> Iterator[av.VideoFrame]:
        """Frames in display order from that packet on, each with its packet's number as its timestamp."""
        for number, packet in enumerate(self._packets_from(first), first.number):
            packet.pts = number
            yield from self.stream.decode(packet)
        yield from self.stream.decode(None)

    def close(self) -> None:
        self.container.close()
        self._file.close()

    def _open(self) -> None:
        self._file.seek(0)
        try:
            self.container = av.open(self._file, "r", container_options=_OPTIONS, metadata_errors="ignore")
        except av.FFmpegError as error:
            raise ValueError(f"it is not a whole video file ({error.strerror})") from None
        stream = self.container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            self.container.close()
            raise ValueError("it holds no video that can be decoded")
        self.stream, self._is_at_start = stream, True
        stream.codec_context.thread_count = 1

    def _packets_from(self, first: _Packet) -> Iterator[Any]:
        """Seek if the container can. Otherwise count from the start, which alone also brings a palette."""
        if first.number and first.position is not None and first.dts is not None:
            with suppress(av.FFmpegError):
                self.container.seek(first.dts, stream=self.stream)
                for packet in (packets := self.packets()):
                    if (packet.pos, packet.size) == (first.position, first.size):
                        return chain([packet], packets)
                    if (packet.pos or 0) > first.position:
                        break
            self._is_at_start = False
        if not self._is_at_start:
            self.container.close()
            self._open()
        return islice(self.packets(), first.number, None)


def count_frames(url: str) -> int | None:
    """The frames that a file's header declares, which may be 0. None if it is not a video."""
    try:
        with closing(_File(url, 2**17)) as file:
            is_cover_art = file.stream.disposition & av.stream.Disposition.attached_pic
            return (
                file.stream.frames if file.stream.width and file.stream.format and not is_cover_art else None
            )
    except ValueError:
        return None


class VideoSource(Source):
    """A video, indexed by one pass over its packets so that any frame can be found again."""

    def __init__(self, url: str, size: int, version: str) -> None:
        """`version` changes when the file does, so that no frame decoded earlier is used again."""
        self.url, self.location, self.identity = url, storage.redact(url), (url, version)
        if not size:
            raise ValueError("it is empty")
        with wrap_errors(url, av.FFmpegError), closing(_File(url)) as file:
            stream = file.stream
            check_size(stream.width, stream.height, 1)
            check_compression(stream.width, stream.height, size)
            if stream.format is None or stream.time_base is None:
                raise ValueError("its video can't be decoded")
            self.pixel_format, bands, dtype = _target_format(stream.format)
            self.stores_brightness = bool(_PLANAR_BYTES.fullmatch(stream.format.name))
            self.pixel_aspect = float(stream.sample_aspect_ratio or 1)
            has_palette = stream.format.has_palette
            packets = _demux(file, size)
            keyframes = [packet for packet in packets if packet.is_keyframe][: 1 if has_palette else None]
            if not keyframes:
                raise ValueError("it holds no keyframe")
            shown, stamps = _display_order(file, packets, keyframes[0])
            self.layout = FrameLayout(
                len(shown), file.stream.height, file.stream.width, bands, dtype, tuple(range(bands))
            )
            self.clock, self.sensor_models = _clock(file, stamps), SensorModels()
        self.frames = {packet.number: frame for frame, packet in enumerate(shown)}
        self.keyframes = [_Keyframe(0, keyframes[0])] + [
            _Keyframe(self.frames[packet.number], packet)
            for packet in keyframes[1:]
            if packet.number in self.frames
        ]
        self.seek_interval = -(-len(shown) // len(self.keyframes))

    def read_bands(self, indices: Sequence[int], window: Window) -> Iterator[Frame]:
        return self._read(indices, window, _Decoder.pixels)

    def read_brightness(self, indices: Sequence[int], window: Window) -> Iterator[Frame]:
        if self.stores_brightness:
            return self._read(indices, window, _Decoder.luma)
        return super().read_brightness(indices, window)

    def _read(
        self, indices: Sequence[int], window: Window, convert: Callable[["_Decoder", int], NDArray[Any]]
    ) -> Iterator[Frame]:
        with wrap_errors(self.url, av.FFmpegError):
            decoder = _acquire_decoder(self)
            with suppress(GeneratorExit):  # Only an error makes the decoder unfit for the next read.
                for index in indices:
                    yield Frame(convert(decoder, index)[window.slices])
            _release_decoder(decoder)


def _display_order(
    file: _File, packets: list[_Packet], start: _Packet
) -> tuple[list[_Packet], list[int | None]]:
    """The packets that give a frame, in the order shown, and their timestamps."""
    if _timestamps_give_order(file, packets):
        # Frames shown before the first keyframe refer to one that was cut off.
        shown = [p for p in packets[start.number :] if not p.is_hidden and (p.pts or 0) >= (start.pts or 0)]
        shown.sort(key=lambda packet: packet.pts or 0)
        return shown, [packet.pts for packet in shown]
    shown = [packets[frame.pts or 0] for frame in file.decode(start)]
    return shown, [packet.dts for packet in sorted(shown)]


def _timestamps_give_order(file: _File, packets: Sequence[_Packet]) -> bool:
    """Whether each packet holds one frame, and the time at which it is shown. If not, only decoding tells."""
    codec = file.stream.codec_context
    stamps = [packet.pts for packet in packets if packet.pts is not None]
    # VP8 has packets that show nothing, and an interlaced frame may take two.
    if len(stamps) < len(packets) or codec.name == "vp8" or int(codec.field_order) > 1:
        return False
    if av.format.Flags.ts_discont in av.format.Flags(file.container.format.flags) and any(
        (after.dts or 0) < (before.dts or 0) for before, after in pairwise(packets)
    ):
        return False  # The clock starts again, as where streams were joined.
    # AVI, and any stream that was wrapped without being decoded, stamps its frames in decoding order.
    return not codec.has_b_frames or (file.container.format.name != "avi" and stamps != sorted(stamps))


def _clock(file: _File, stamps: Sequence[int | None]) -> Clock:
    """From the timestamps, or from the declared rate where they are absent or do not advance."""
    is_raw = av.format.Flags.no_timestamps in av.format.Flags(file.container.format.flags)
    times = np.array(stamps, float)
    if not is_raw and (np.diff(times) > 0).all() and np.isfinite(times).all():
        return Clock(
            seconds=((times - times[0]) * float(file.stream.time_base or 0)).tolist(), source=TIMESTAMPS
        )
    # For a raw stream FFmpeg makes up 25 fps, so only a rate in the stream itself counts.
    rate = file.stream.codec_context.framerate if is_raw else file.stream.guessed_rate
    return (
        Clock(seconds=(np.arange(len(times)) / float(rate)).tolist(), source=TIMESTAMPS) if rate else Clock()
    )


def _target_format(stored: av.VideoFormat) -> tuple[str, int, str]:
    """The pixel format to convert to, its bands and its number type."""
    is_deep = stored.components[0].bits > 8
    if stored.name.startswith("gray"):
        return ("gray16le", 1, "uint16") if is_deep else ("gray", 1, "uint8")
    return ("rgb48le", 3, "uint16") if is_deep else ("rgb24", 3, "uint8")


def _demux(file: _File, file_size: int) -> list[_Packet]:
    stream = file.stream
    check_count(stream.frames or 1)
    declared_end = max((entry.pos + entry.size for entry in stream.index_entries), default=0)
    packets: list[_Packet] = []
    escapes_zeros, has_started = stream.codec_context.name in ("h264", "hevc"), False
    for number, packet in enumerate(file.packets()):
        has_started |= packet.is_keyframe
        # The decoder takes a stretch of zeros, as a broken download leaves, for a picture.
        has_hole = escapes_zeros and _ZEROS in (data := bytes(packet)) and _HOLE.search(data)
        if has_started and (packet.is_corrupt or has_hole):
            raise ValueError(f"it is damaged or cut short at frame {number}")
        dts = packet.pts if packet.dts is None else packet.dts
        packets.append(
            _Packet(number, packet.pos, packet.size, packet.pts, dts, packet.is_keyframe, packet.is_discard)
        )
        check_count(len(packets))
    if declared_end > file_size or _ends_early(file, packets):
        raise ValueError(f"it is cut short: its header declares more than its {len(packets)} frames")
    return packets


def _ends_early(file: _File, packets: Sequence[_Packet]) -> bool:
    """AVI and MKV keep their index at the end, so only the length in the header shows that they were cut."""
    container, stream = file.container, file.stream
    if container.format.name == "avi":
        declared: float = stream.frames
    elif "matroska" in container.format.name and len(container.streams) == 1:
        declared = (container.duration or 0) / av.time_base / float(stream.time_base or 1)
    else:
        return False
    stamps = sorted(max(packet.dts or 0, packet.pts or 0) for packet in packets)
    return not stamps or bool(stamps[-1] + 2 * np.diff(stamps).max(initial=1) < declared)


class _Decoder:
    """An open file and the frames it decoded last. Chunks overlap, and a keyframe may lie far back."""

    def __init__(self, video: VideoSource) -> None:
        self.video = video
        self._file = _File(video.url)
        self._converter = VideoReformatter()
        self._cache: dict[int, av.VideoFrame] = {}
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._start = self._last = -2
        # PyAV's objects refer to each other, so the codec's pool of frames would wait for a full collection.
        finalize(self, self._file.close)
        with _lock:
            _decoders.add(self)

    def pixels(self, index: int) -> NDArray[Any]:
        frame, layout = self._frame(index), self.video.layout
        converted = self._converter.reformat(frame, format=self.video.pixel_format, threads=1)
        pixels = converted.to_ndarray().reshape(layout.height, layout.width, layout.bands)
        return pixels.copy() if converted is frame else pixels

    def luma(self, index: int) -> NDArray[Any]:
        """The stored brightness on the full range, which spares the conversion to colour and back."""
        import cv2

        frame = self._frame(index)
        if not _PLANAR_BYTES.fullmatch(frame.format.name):  # A stream may change its format on the way.
            return brightness(self.pixels(index), self.video.layout.colours)
        plane = frame.planes[0]
        luma = np.frombuffer(cast(bytes, plane), np.uint8).reshape(-1, plane.line_size)[
            : frame.height, : frame.width
        ]
        is_full = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
        if is_full:
            return luma.copy()
        return cv2.addWeighted(luma, _TO_FULL_RANGE, luma, 0, -_BLACK * _TO_FULL_RANGE)

    def _frame(self, index: int) -> av.VideoFrame:
        # A look at one frame's colour comes while another decoder is reading on, and has just passed it.
        with _lock:
            caches = [each._cache for each in _decoders if each.video.identity == self.video.identity]
        frame, layout = next(filter(None, (cache.get(index) for cache in caches)), None), self.video.layout
        if frame is None:
            self._decode(index)
            frame = self._cache[index]
        if frame.is_corrupt:
            raise ValueError(f"frame {index} is damaged")
        if (frame.width, frame.height) != (layout.width, layout.height):
            raise ValueError(
                f"frame {index} is {frame.width}x{frame.height}, "
                f"but the header declares {layout.width}x{layout.height}"
            )
        return frame

    def _decode(self, index: int) -> None:
        keyframes = self.video.keyframes
        nearest = bisect_right(keyframes, index, key=lambda keyframe: keyframe.frame) - 1
        if keyframes[nearest].frame <= self._last + 1 <= index and self._advance(index):
            return
        # Some keyframes only begin a gradual refresh, so that the frames just after them need the one before.
        for keyframe in keyframes[max(nearest - 2, 0) : nearest + 1][::-1]:
            self._frames, self._start = self._file.decode(keyframe.packet), keyframe.frame
            if self._advance(index):
                return
        raise ValueError(f"frame {index} can't be decoded")

    def _advance(self, index: int) -> bool:
        """Decode as far as that frame, and say whether it came."""
        for frame in self._frames:
            number = self.video.frames.get(frame.pts or 0, -1)
            if number < self._start:
                continue
            self._last, self._cache[number] = number, frame
            if len(self._cache) > max(
                1, _FRAME_CACHE_BYTES // sum(plane.buffer_size for plane in frame.planes)
            ):
                del self._cache[next(iter(self._cache))]
            if number >= index:
                break
        return index in self._cache


_decoders: WeakSet[_Decoder] = WeakSet()
_idle: list[_Decoder] = []
_lock = threading.Lock()


def _acquire_decoder(video: VideoSource) -> _Decoder:
    with _lock:
        _idle[:] = [decoder for decoder in _idle if decoder.video.identity == video.identity]
        if _idle:
            return _idle.pop()
    return _Decoder(video)


def _release_decoder(decoder: _Decoder) -> None:
    with _lock:
        _idle[:] = [*_idle, decoder][-_IDLE_DECODERS:]
