import os
import struct

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image

from orbitrack.errors import SceneError
from orbitrack.io.content import content_hash
from orbitrack.io.discovery import list_scenes
from orbitrack.io.readers.images import read_header
from orbitrack.io.scene import open_scene
from orbitrack.types import CameraMotion, Window
from tests.executors.proxy import unreliable
from tests.io.samples import (
    colour,
    drifting,
    grey,
    masks,
    opened,
    pictures,
    web_server,
    write_images,
    write_tiff,
    write_tiffs,
    zipped,
)

LUMA = [0.299, 0.587, 0.114]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("bands", [1, 3, 4])
def test_geotiff_types_with_nodata(tmp_path, dtype, bands):
    frames, nodata = pictures(2, bands=bands, dtype=dtype), {"int16": -9999, "float32": np.nan}.get(dtype, 0)
    expected = frames[..., 0].astype(float) if bands == 1 else frames[..., :3] @ LUMA
    frames[:, :, :7], expected[:, :, :7] = nodata, 0
    scene = opened(write_tiffs(tmp_path, frames, nodata=nodata))
    assert grey(scene).dtype == dtype
    assert np.abs(grey(scene) - expected).max() < 0.7
    assert np.array_equal(masks(scene), expected > 0)


def test_bands_are_taken_by_their_meaning(tmp_path):
    frames = pictures(2, bands=4, dtype="uint16")
    for path in write_tiffs(tmp_path, frames, transform=rasterio.Affine.scale(2)).iterdir():
        with rasterio.open(path, "r+") as image:
            image.descriptions = "Blue", "Green", "Red", "NIR"
    assert np.array_equal(colour(opened(tmp_path)), frames[..., [2, 1, 0]])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize(
    "write", [write_images, lambda *args: write_tiffs(*args, photometric="RGB", alpha="YES")]
)
def test_transparency_is_a_mask(tmp_path, dtype, write):
    frames = pictures(2, bands=4, dtype=dtype)
    frames[:, :9, :, 3] = 0
    scene = opened(write(tmp_path, frames))
    assert np.array_equal(masks(scene), frames[..., 3] > 0)
    assert np.array_equal(colour(scene)[:, 9:], frames[:, 9:, :, :3])


@pytest.mark.parametrize(
    "write", [write_images, lambda *args: write_tiffs(*args, tiled=True, blockxsize=16, blockysize=16)]
)
def test_slightly_smaller_frames_are_padded_and_masked(tmp_path, write):
    frames = pictures(3, bands=1)
    scene = opened(write(tmp_path, [frames[0, :-1], frames[1], frames[2, :, :-3]]))
    valid = np.ones(frames.shape[:3], bool)
    valid[0, -1], valid[2, :, -3:] = False, False
    for window in Window(0, 0, 56, 40), Window(30, 30, 26, 10), Window(54, 39, 2, 1):
        assert np.array_equal(masks(scene, window), valid[:, *window.slices])
        assert np.array_equal(grey(scene, window=window), (frames[..., 0] * valid)[:, *window.slices])


def test_the_yard_clip(shared):
    scene = opened(shared / "data/clips/yard")
    first, last = scene.read([0, 99])
    assert (scene.frame_count, scene.width, scene.height) == (100, 718, 359)
    assert (first.valid.sum(), last.valid) == (718 * 358, None)


def test_time_follows_the_numbers(tmp_path):
    scene = opened(write_images(tmp_path, pictures(5), "{}.png", [5, 10, 15, 30, 35]), fps=10)
    assert scene.timeline.seconds == pytest.approx([0, 0.5, 1, 2.5, 3])
    assert (scene.timeline.ticks.tolist(), scene.sampling.fps) == ([0, 1, 2, 5, 6], 2)
    unknown = opened(tmp_path).timeline
    assert (unknown.seconds, unknown.source, np.isnat(unknown.times).all()) == (None, None, True)


def test_jpeg_brightness_is_the_luma_and_exif_rotation_is_ignored(tmp_path):
    write_images(tmp_path, drifting(2), "{}.jpg")
    plain = grey(opened(tmp_path))
    assert np.abs(plain - colour(opened(tmp_path)) @ LUMA).max() <= 0.51
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0) + bytes(20_000)
    for path in tmp_path.iterdir():
        path.write_bytes(
            b"\xff\xd8\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + path.read_bytes()[2:]
        )
    assert cv2.imread(str(tmp_path / "1.jpg")).shape == (64, 48, 3)
    assert np.array_equal(grey(opened(tmp_path)), plain)


def test_the_content_decides_the_format_and_grey_frames_may_lie_among_colour(tmp_path):
    frames = pictures(2)
    frames[1] = frames[1, ..., :1]
    write_images(tmp_path, [frames[0], frames[1, ..., :1]], "{}.png")
    (tmp_path / "2.png").rename(tmp_path / "2.jpg")
    assert np.array_equal(colour(opened(tmp_path)), frames)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("kept", [0, 0.002, 0.02, 0.6, 0.95])
def test_a_frame_cut_short_is_named(tmp_path, suffix, kept):
    path = write_images(tmp_path, pictures(3), "{}." + suffix) / f"2.{suffix}"
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * (0.9 if kept > 0.9 else kept))])
    with pytest.raises(SceneError, match=rf"2\.{suffix}: "):
        grey(opened(tmp_path))


def test_damage_inside_a_jpeg_is_an_error(tmp_path):
    path = write_images(tmp_path, pictures(3), "{}.jpg") / "2.jpg"
    path.write_bytes(path.read_bytes()[:1000] + path.read_bytes()[1500:])
    with pytest.raises(SceneError, match=r"2\.jpg: Corrupt"):
        grey(opened(tmp_path))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_frame_that_vanishes_or_changes_is_named(tmp_path, suffix):
    scene = opened(write_images(tmp_path, pictures(3), "{}." + suffix))
    (tmp_path / f"2.{suffix}").unlink()
    write_images(tmp_path, pictures(1, height=20), "{}." + suffix)
    with pytest.raises(SceneError, match=rf"2\.{suffix} is missing"):
        grey(scene, [1])
    with pytest.raises(SceneError, match=rf"1\.{suffix}: it changed"):
        grey(scene, [0])


@pytest.mark.parametrize(("side", "message"), [(60_000, "past the limit"), (16_000, "bytes can't hold")])
@pytest.mark.parametrize(
    ("suffix", "marker", "field"), [("jpg", b"\xff\xc0", ">5xHH"), ("png", b"IHDR", ">4xII")]
)
def test_a_lying_header_is_refused_before_decoding(tmp_path, suffix, marker, field, side, message):
    for path in write_images(tmp_path, pictures(2, 16, 16), "{}." + suffix).iterdir():
        data, gap = bytearray(path.read_bytes()), int(field[1])
        struct.pack_into(">" + field[3:], data, data.index(marker) + gap, side, side)
        path.write_bytes(data)
    with pytest.raises(SceneError, match=message):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("odd", "message"),
    [(pictures(1, 80)[0], "56x80 among frames of 56x40"), (pictures(1, dtype="uint16")[0], "uint16 among")],
)
def test_a_frame_unlike_the_others_is_named(tmp_path, odd, message):
    write_tiff(write_tiffs(tmp_path, pictures(3)) / "0.tif", odd)
    with pytest.raises(SceneError, match=rf"0\.tif: .*{message}"):
        opened(tmp_path)


@pytest.mark.slow
def test_a_mask_file_on_s3(tmp_path, s3, bucket):
    frames = pictures(2, bands=1)
    valid = frames[..., 0] > 99
    for number, frame in enumerate(frames):
        write_tiff(tmp_path / f"{number}.tif", frame, transform=rasterio.Affine.scale(2))
        with (
            rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
            rasterio.open(tmp_path / f"{number}.tif", "r+") as image,
        ):
            image.write_mask(valid[number])
    assert (tmp_path / "1.tif.msk").exists()
    s3.put(f"{tmp_path}/", f"{bucket}/", recursive=True)
    assert np.array_equal(masks(opened(bucket)), valid)


LOSSLESS = {
    "jp2": ("JP2OpenJPEG", {"reversible": "YES", "quality": 100}),
    "ntf": ("NITF", {}),
    "bmp": ("BMP", {}),
    "webp": ("WEBP", {"lossless": "YES"}),
    "ppm": ("PNM", {}),
    "img": ("HFA", {}),
    "dat": ("ENVI", {}),
}


@pytest.mark.parametrize("suffix", LOSSLESS)
def test_gdals_formats(tmp_path, suffix):
    frames, (driver, options) = pictures(3), LOSSLESS[suffix]
    for number, frame in enumerate(frames):
        write_tiff(tmp_path / f"a/{number}.{suffix}", frame, driver, **options)
    assert np.array_equal(colour(opened(tmp_path)), frames)
    with web_server(tmp_path) as (url, _):
        assert np.array_equal(colour(opened(url)), frames)


@pytest.mark.parametrize("suffix", ["jp2", "ntf", "bmp"])
def test_gdals_formats_cut_short(tmp_path, suffix):
    write_tiff(path := tmp_path / f"a.{suffix}", pictures(1)[0], LOSSLESS[suffix][0], **LOSSLESS[suffix][1])
    path.write_bytes(path.read_bytes()[:4000])
    with pytest.raises(SceneError, match="damaged or cut short"):
        colour(opened(path))


def test_a_vrt_is_not_followed_under_any_name(tmp_path):
    write_tiff(tmp_path / "private.tif", pictures(1)[0])
    (tmp_path / "a").mkdir()
    rasterio.shutil.copy(tmp_path / "private.tif", tmp_path / "a/1.tif", driver="VRT")
    with pytest.raises(SceneError, match="not an image in a format that is read"):
        opened(tmp_path / "a")


def write_stack(path, frames, **options):
    for page, frame in enumerate(frames):
        write_tiff(path, frame, append_subdataset=page > 0, **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"bigtiff": "YES", "endianness": "BIG", "tiled": True, "blockxsize": 16, "blockysize": 16}],
)
def test_a_tiff_stack_is_a_scene(tmp_path, options):
    frames = pictures(7, dtype="uint16")
    write_stack(tmp_path / "in/harbour.tif", [*frames, frames[0, :8, :8]], **options)
    write_tiff(tmp_path / "in/dem.tif", frames[0])
    zipped(tmp_path / "in", tmp_path / "a.zip")
    with web_server(tmp_path) as (url, _):
        for archive in tmp_path / "in", tmp_path / "a.zip", f"{url}/in/harbour.tif":
            scene = opened(archive)
            assert np.array_equal(colour(scene), frames)
            assert np.array_equal(grey(scene, [2, 5], Window(3, 20, 30, 9)), grey(scene)[[2, 5], 20:29, 3:33])


def test_numbered_stacks_are_one_sequence_and_named_ones_are_scenes(tmp_path):
    frames = pictures(27)
    for number, pages in enumerate(frames.reshape(9, 3, 40, 56, 3)):
        write_stack(tmp_path / f"parts/part_{number:02}.tif", pages)
        write_stack(tmp_path / f"places/{'abcdefghi'[number]}.tif", pages)
        write_stack(tmp_path / f"pairs/{number}.tif", pages[:2])
    scene = opened(tmp_path / "parts", fps=10)
    assert np.array_equal(colour(scene), frames)
    assert (scene.sampling.fps, "9 TIFF stacks" in scene.notes[0]) == (10, True)
    assert [open_scene(one).frame_count for one in list_scenes(str(tmp_path / "places"))] == [3] * 9
    with pytest.raises(SceneError, match="two pages"):
        opened(tmp_path / "pairs")


@pytest.mark.parametrize("share", [0.3, 0.6, 0.95])
def test_a_stack_cut_short_is_refused(tmp_path, share):
    write_stack(path := tmp_path / "a.tif", pictures(5))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(SceneError, match="cut short"):
        colour(opened(path))


@pytest.mark.parametrize("suffix", ["tif", "png", "gif", "bmp"])
@pytest.mark.parametrize("bands", [1, 3])
def test_palettes(tmp_path, suffix, bands):
    indices, palette = (
        pictures(1, bands=1)[0, ..., 0],
        pictures(1, 256, 1, bands, seed=1)[0, :, 0] * np.ones(3, np.uint8),
    )
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    image.save(tmp_path / f"1.{suffix}")
    assert np.array_equal(colour(opened(tmp_path))[0], palette[indices])


@pytest.mark.parametrize(
    ("image", "world"),
    [
        ("a.tif", "a.tfw"),
        ("a.tif", "a.tifw"),
        ("a.tiff", "a.tiffw"),
        ("a.jpg", "a.jpgw"),
        ("a.jpeg", "a.jpegw"),
        ("a.JPG", "a.JGW"),
        ("a.png", "a.pngw"),
        ("a.png", "a.png.wld"),
        ("a.bmp", "a.bpw"),
        ("a.jp2", "a.j2w"),
    ],
)
def test_world_files_with_pixels_that_are_not_square(tmp_path, image, world):
    write_images(tmp_path, pictures(1), image)
    (tmp_path / world).write_text("2,0\r\n0\r\n0\r\n-0,5\r\n500001\r\n3999999,75\r\n\r\n")
    scene = opened(tmp_path, crs="EPSG:32633")
    metres = scene.geolocator(CameraMotion.still(1)).metres(np.zeros(2, int), np.array([[0.0, 0], [10, 10]]))
    assert metres[1] - metres[0] == pytest.approx([20, -5], rel=1e-3)
    assert scene.source.sensor_models.transform[0].coefficients == (2, 0, 500_000, 0, -0.5, 4_000_000)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_an_image_states_the_shape_of_its_pixels(tmp_path, suffix):
    Image.fromarray(pictures(1)[0]).save(tmp_path / f"1.{suffix}", dpi=(100, 200))
    scene = opened(tmp_path, gsd=1)
    metres = scene.geolocator(CameraMotion.still(1)).metres(np.zeros(1, int), np.array([[10.0, 10]]))
    assert metres[0] == pytest.approx([20, -10], rel=1e-3)


def at_scan(data, change):
    start = data.index(b"\xff\xda")
    return data[:start] + change(data[start:])


@pytest.mark.parametrize(
    ("suffix", "oddity"),
    [
        ("jpg", lambda data: data + b"a camera's trailer"),
        ("jpg", lambda data: data[:-2]),
        ("jpg", lambda data: data[:-2] + bytes(40) + data[-2:]),
        ("jpg", lambda data: at_scan(data, lambda scan: b"\0\1\2" + scan)),
        ("jpg", lambda data: at_scan(data, lambda scan: scan[:11] + bytes(3) + scan[14:])),
        ("jpg", lambda data: data[:11] + b"\2" + data[12:]),
        ("png", lambda data: data[:-12]),
        ("png", lambda data: data + b"trailer"),
        ("png", lambda data: data[:33] + b"\0\0\0\3tEXta\0b1234" + data[33:]),
        ("tif", lambda data: data + b"trailer"),
    ],
)
def test_harmless_oddities_change_nothing(tmp_path, suffix, oddity):
    clean = colour(opened(write_images(tmp_path, pictures(4), "{}." + suffix)))
    for path in tmp_path.iterdir():
        path.write_bytes(oddity(path.read_bytes()))
    assert np.array_equal(colour(opened(tmp_path)), clean)


@pytest.mark.parametrize("mode", ["CMYK", "progressive", "411"])
def test_rarer_kinds_of_jpeg(tmp_path, mode):
    frame = cv2.GaussianBlur(pictures(1)[0], (0, 0), 3)
    if mode == "411":
        cv2.imwrite(str(tmp_path / "1.jpg"), frame[..., ::-1], [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, 0x411111])
    else:
        image = Image.fromarray(frame).convert("CMYK" if mode == "CMYK" else "RGB")
        image.save(tmp_path / "1.jpg", quality=95, progressive=mode == "progressive")
    assert np.abs(grey(opened(tmp_path))[0] - frame @ LUMA).mean() < 2
    assert np.abs(colour(opened(tmp_path))[0] - frame.astype(int)).mean() < 3


@pytest.mark.parametrize(
    ("suffix", "height", "bands"), [(".jpg", 38, 3), (".jpg", 43, 3), (".jpg", 40, 1), (".png", 40, 3)]
)
def test_an_odd_frame_between_the_sampled_headers_is_read_as_it_is(tmp_path, suffix, height, bands):
    folder, odd = (
        write_images(tmp_path / "a", pictures(40), "{:06d}.jpg"),
        np.full((height, 56, bands), 77, np.uint8),
    )
    (folder / "000003.jpg").write_bytes(cv2.imencode(suffix, odd)[1].tobytes())
    scene = opened(folder)
    for frame in grey(scene)[2], colour(scene)[2]:
        assert frame.shape[:2] == (40, 56)
        assert (frame[:height] == 77).all()
        assert not frame[height:].any()


def test_a_thumbnail_between_the_sampled_headers_is_named(tmp_path):
    folder = write_images(tmp_path / "a", pictures(40), "{:06d}.jpg")
    cv2.imwrite(str(folder / "000003.jpg"), pictures(1, 10, 14)[0])
    with pytest.raises(SceneError, match=r"000003\.jpg: it is 14x10 among frames of 56x40"):
        grey(opened(folder))


def test_a_frame_on_s3_takes_one_request(tmp_path, s3, bucket, monkeypatch):
    s3.put(f"{write_images(tmp_path / 'a', pictures(100), '{:06d}.jpg')}/", f"{bucket}/a/", recursive=True)
    requests = []
    with unreliable(os.environ["AWS_ENDPOINT_URL"], lambda *request: requests.append(request)) as counting:
        monkeypatch.setenv("AWS_ENDPOINT_URL", counting)
        type(s3).clear_instance_cache()
        [listed] = list_scenes(bucket)
        assert len(grey(open_scene(listed))) == 100
        assert content_hash(listed) == content_hash(*list_scenes(str(tmp_path)))
    type(s3).clear_instance_cache()
    assert 100 < len(requests) < 120


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("order", ["LITTLE", "BIG"])
def test_plain_tiffs_are_read_without_gdal(tmp_path, monkeypatch, dtype, bands, order):
    frames = pictures(2, bands=bands, dtype=dtype)
    meaning = "RGB" if bands == 3 else "MINISBLACK"
    write_tiffs(tmp_path, frames, photometric=meaning, endianness=order, blockysize=7, profile="BASELINE")
    for sidecar in tmp_path.glob("*.aux.xml"):
        sidecar.unlink()
    monkeypatch.delattr(rasterio, "open")
    assert np.array_equal(colour(opened(tmp_path))[..., :bands], frames)


@pytest.mark.parametrize(
    "profile",
    [
        {"compress": "lzw"},
        {"interleave": "band"},
        {"nodata": 0},
        {"transform": rasterio.Affine.scale(2)},
        {"tiled": True, "blockxsize": 16, "blockysize": 16},
        {"photometric": "MINISWHITE"},
        {"nbits": 7},
    ],
    ids=lambda profile: next(iter(profile)),
)
def test_any_other_tiff_is_left_to_gdal(tmp_path, profile):
    [frame] = pictures(1)
    write_tiff(tmp_path / "plain.tif", frame)
    write_tiff(tmp_path / "other.tif", frame, **profile)
    assert read_header(str(tmp_path / "plain.tif")).driver != "GTiff"
    assert read_header(str(tmp_path / "other.tif")).driver == "GTiff"
