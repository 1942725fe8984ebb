import gc
import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from orbitrack.errors import SceneError
from orbitrack.io.readers import video
from orbitrack.types import CameraMotion
from tests.io.samples import colour, drifting, grey, opened, pictures, write_video

FRAMES = drifting(90)
UNEVEN = np.cumsum(np.random.default_rng(1).choice([40, 70, 100, 250], 90))
ENCODINGS = {
    "one-gop.mp4": {"g": "250", "bf": "3"},
    "b-frames.mp4": {"g": "16", "bf": "3"},
    "open-gop.mov": {"x264-params": "keyint=14:open-gop=1:bframes=3:b-adapt=0:scenecut=0"},
    "refresh.mp4": {"x264-params": "keyint=12:intra-refresh=1:scenecut=0"},
    "uneven.mp4": {"g": "16", "bf": "2", "stamps": UNEVEN},
    "fragments.mp4": {"g": "16", "bf": "2", "muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "hevc.mp4": {
        "codec": "libx265",
        "x265-params": "keyint=20:log-level=none:pools=none",
        "preset": "ultrafast",
    },
    "b-frames.avi": {"g": "16", "bf": "3"},
    "mpeg4.avi": {"codec": "mpeg4", "g": "12", "bf": "2"},
    "plain.avi": {"codec": "mpeg4", "g": "12"},
    "mjpeg.AVI": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "b-frames.mkv": {"g": "16", "bf": "3"},
    "transport.ts": {"g": "16", "bf": "3"},
    "program.mpg": {"g": "16", "bf": "3"},
    "vp8.webm": {"codec": "libvpx", "g": "16", "deadline": "realtime"},
    "vp9.webm": {"codec": "libvpx-vp9", "g": "16", "deadline": "realtime", "cpu-used": "8"},
    "windows.wmv": {"codec": "wmv2", "g": "16"},
    "raw.h264": {"g": "16", "bf": "3"},
}


def decoded_in_order(path):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


@pytest.fixture
def decoded(monkeypatch):
    """Grows by one for each frame that is decoded."""
    log, decode = [], video._File.decode
    monkeypatch.setattr(
        video._File, "decode", lambda *args: (log.append(1) or frame for frame in decode(*args))
    )
    return log


@pytest.mark.parametrize("name", ENCODINGS)
def test_any_reads_equal_a_sequential_decode(tmp_path, monkeypatch, name):
    monkeypatch.setattr(video, "_FRAME_CACHE_BYTES", 0)
    path = write_video(tmp_path / name, FRAMES, **ENCODINGS[name])
    expected, scene = decoded_in_order(path), opened(path)
    assert scene.frame_count == len(expected) == 90
    seconds = (UNEVEN - UNEVEN[0]) / 1000 if "uneven" in name else np.arange(90) / 10
    assert scene.timeline.seconds == pytest.approx(seconds)
    for indices in [[frame] for frame in range(89, -1, -1)] + [range(90), range(3, 90, 17)]:
        assert np.array_equal(colour(scene, indices), expected[indices]), indices


@pytest.mark.parametrize("name", ["one-gop.mp4", "b-frames.mp4", "open-gop.mov", "uneven.mp4"])
def test_overlapping_chunks_decode_each_frame_once(tmp_path, decoded, name):
    scene = opened(write_video(tmp_path / name, FRAMES, **ENCODINGS[name]))
    for first in range(0, 90, 10):
        colour(scene, range(max(first - 8, 0), min(first + 18, 90)))
    assert len(decoded) == 90


def test_a_late_chunk_starts_at_its_keyframe(tmp_path, decoded):
    scene = opened(write_video(tmp_path / "a.mp4", FRAMES, g="16", bf="3"))
    colour(scene, range(70, 80))
    assert len(decoded) <= 10 + 16
    assert scene.seek_interval <= 16


def test_frames_hidden_by_an_edit_list_are_left_out(tmp_path):
    path = write_video(tmp_path / "trimmed.mp4", FRAMES, g="30", stamps=np.arange(-5, 85) * 100)
    expected = decoded_in_order(path)
    assert len(expected) == 85
    assert np.array_equal(colour(opened(path)), expected)


def test_a_given_rate_replaces_the_playback_rate_and_keeps_the_gaps(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES[:5], stamps=[0, 40, 80, 160, 200])
    assert opened(path).sampling.fps == 25
    assert opened(path, fps=10).timeline.seconds == pytest.approx([0, 0.1, 0.2, 0.4, 0.5])


def test_ten_bits_are_kept(tmp_path):
    frames = colour(opened(write_video(tmp_path / "a.mp4", FRAMES[:3], pixels="yuv444p10le", qp="0")))
    assert frames.dtype == np.uint16
    assert np.abs(frames / 257 - FRAMES[:3]).max() < 2.5


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("a.mp4", {}),
        ("b.mp4", {"muxing": {"movflags": "faststart"}}),
        ("c.avi", {"codec": "mpeg4"}),
        ("d.mkv", {}),
    ],
)
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_file_cut_short_is_refused(tmp_path, name, encoding, share):
    path = write_video(tmp_path / name, FRAMES, **encoding)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(SceneError, match=name):
        opened(path)


def test_a_damaged_frame_is_an_error(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES, g="16", qp="10")
    position = opened(path).source.keyframes[2].packet.position
    data = bytearray(path.read_bytes())
    data[position + 200 : position + 600] = bytes(400)
    path.write_bytes(data)
    with pytest.raises(SceneError, match=r"a\.mp4"):
        colour(opened(path))


def test_a_header_that_declares_too_many_frames_is_refused(tmp_path):
    path = write_video(tmp_path / "a.avi", FRAMES[:5], codec="mpeg4")
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"strh") + 40, 50_000_000)
    path.write_bytes(data)
    with pytest.raises(SceneError, match="50,000,000 frames"):
        opened(path)


def test_a_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "elsewhere" / "real.mp4", FRAMES[:5])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile elsewhere/real.mp4\n")
    with pytest.raises(SceneError, match="not a whole video"):
        opened(tmp_path / "list.mp4")


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv", "a.avi"])
def test_a_late_frame_is_reached_by_seeking(tmp_path, monkeypatch, name):
    scene, opens, reopen = opened(write_video(tmp_path / name, FRAMES, g="16", bf="3")), [], video._File._open
    monkeypatch.setattr(video._File, "_open", lambda file: opens.append(1) or reopen(file))
    colour(scene, [70])
    assert len(opens) == 1


@pytest.mark.parametrize("tenth", [3, 4, 5, 6, 7])
def test_a_stretch_of_zeros_is_damage_although_it_decodes(tmp_path, tenth):
    path = write_video(tmp_path / "a.mp4", pictures(12), g="4", crf="14")
    data = path.read_bytes()
    at = len(data) * tenth // 10
    path.write_bytes(data[:at] + bytes(300) + data[at + 300 :])
    with pytest.raises(SceneError, match=r"a\.mp4: it is damaged"):
        opened(path)


def test_a_palette_survives_reading_out_of_order(tmp_path):
    palette = np.column_stack([np.full(256, 255), *[np.arange(256)[::-1]] * 3]).astype(np.uint8)
    with av.open(str(tmp_path / "a.avi"), "w") as file:
        stream = file.add_stream("rawvideo", 10, width=64, height=48, pix_fmt="pal8")
        for frame in FRAMES[:9, ..., 0]:
            file.mux(stream.encode(av.VideoFrame.from_ndarray((frame.copy(), palette), format="pal8")))
    scene = opened(tmp_path)
    for index in 7, 0, 3:
        assert np.array_equal(grey(scene, [index])[0], 255 - FRAMES[index, ..., 0])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_timestamps_in_decoding_order_do_not_shuffle_the_frames(tmp_path, name):
    raw = write_video(tmp_path / "raw.h264", FRAMES, **{"x264-params": "keyint=16:bframes=2:b-adapt=0"})
    with av.open(str(raw)) as source, av.open(str(tmp_path / name), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.stream, packet.time_base, packet.duration = stream, Fraction(1, 10), 1
            packet.pts = packet.dts = number
            target.mux(packet)
    scene = opened(tmp_path / name)
    assert scene.sampling.fps == 10
    assert np.array_equal(colour(scene, range(40, 90)), decoded_in_order(raw)[40:])


def test_a_transport_stream_may_start_anywhere(tmp_path):
    path = write_video(tmp_path / "a.ts", FRAMES, g="30", bf="2", sc_threshold="0")
    expected = decoded_in_order(path)[30:]
    path.write_bytes(path.read_bytes()[188 * 30 :])
    assert np.array_equal(colour(opened(path)), expected)


def test_a_raw_stream_with_no_rate_is_given_none(tmp_path):
    scene = opened(write_video(tmp_path / "a.mjpeg", FRAMES[:5], "mjpeg", "yuvj420p"))
    assert (scene.frame_count, scene.sampling.fps) == (5, None)


def test_anamorphic_pixels_give_true_distances(tmp_path):
    scene = opened(write_video(tmp_path / "a.mp4", FRAMES[:2], aspect=2), gsd=1)
    metres = scene.geolocator(CameraMotion.still(2)).metres(np.zeros(1, int), np.array([[10.0, 10]]))
    assert (metres.tolist(), scene.sampling.gsd) == ([[20, -10]], pytest.approx(2**0.5))


@pytest.mark.parametrize(
    ("codec", "pixels"), [("libx264", "yuv420p"), ("libx264", "yuv444p"), ("mjpeg", "yuvj420p")]
)
def test_the_stored_brightness_is_that_of_the_colours(tmp_path, codec, pixels):
    scene = opened(write_video(tmp_path / "a.mkv", FRAMES[:5, :, :-2], codec, pixels))
    difference = grey(scene) - colour(scene) @ [0.299, 0.587, 0.114]
    assert np.abs(difference).mean() < 1.5


def test_a_look_at_colour_while_reading_decodes_nothing_again(tmp_path, decoded):
    scene = opened(write_video(tmp_path / "a.mp4", FRAMES, g="250"))
    for number, _ in enumerate(scene.read(range(90))):
        if number == 60:
            colour(scene, [50])
    assert len(decoded) == 90


def test_decoders_of_earlier_videos_are_freed_without_collecting_garbage(tmp_path):
    def codecs():
        return sum(type(each) is av.VideoCodecContext for each in gc.get_objects())

    videos = [write_video(tmp_path / f"{number}.mp4", drifting(8)) for number in range(5)]
    gc.collect()
    gc.disable()
    try:
        before = codecs()
        for path in videos:
            grey(opened(path))
        assert codecs() <= before + 1
    finally:
        gc.enable()
