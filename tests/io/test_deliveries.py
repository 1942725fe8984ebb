"""Vendors' and data sets' layouts, which must work with no flags."""

import json
import shutil
import zipfile
from datetime import UTC, datetime, timedelta

import numpy as np
import pyproj
import pystac
import pytest
import shapely

from orbitrack.errors import SceneError, UsageError
from orbitrack.io.content import content_hash
from orbitrack.io.discovery import find_scene, list_scenes, relist, scan_archive
from orbitrack.io.overrides import Overrides
from orbitrack.io.scene import open_scene, scene_extent
from orbitrack.types import CameraMotion, Sampling
from tests.io.samples import (
    colour,
    drifting,
    grey,
    opened,
    pictures,
    web_server,
    write_images,
    write_tiff,
    write_video,
    zipped,
)
from tests.io.satellite import Satellite

COUNT, HEIGHT, WIDTH = 20, 48, 64
FRAMES = drifting(COUNT)
PAN = FRAMES[..., :1].astype(np.uint16) * 16
START = datetime(2021, 3, 17, 7, 6, 22, tzinfo=UTC)
CORNERS = np.array([[0, 0], [WIDTH, 0], [WIDTH, HEIGHT], [0, HEIGHT]], float)
NAME = "s4_20210317T070622Z_video"


def lonlat(pixels, turn=0.0):
    cos, sin = np.cos(turn), np.sin(turn)
    metres = np.reshape(pixels, (-1, 2)) @ [[cos, sin], [sin, -cos]] + [500_000, 4_000_000]
    return np.column_stack(pyproj.Proj(32633)(*metres.T, inverse=True))


def polygon(turn=0.0):
    """As GeoJSON has it: counter-clockwise, from any corner."""
    return {"type": "Polygon", "coordinates": [lonlat(CORNERS, turn)[[2, 1, 0, 3, 2]].tolist()]}


def skysat(folder, below="frames", index="frame_index.csv"):
    stems = [f"{1300000000 + n / 10:.8f}_sc00001_c1_PAN" for n in range(COUNT)]
    write_images(folder / below, PAN, "{}.tif", stems)
    ring = ",".join(f"{lon:.8f} {lat:.8f}" for lon, lat in lonlat(CORNERS))
    rows = [
        f'{stem},2021-03-17T07:06:{22 + n / 10:06.3f}Z,1.0,"POLYGON(({ring}))"'
        for n, stem in enumerate(stems)
    ]
    (folder / index).write_text("\n".join(["name,datetime,gsd,geom", *rows]))
    return folder


def assert_timed_and_placed(scene):
    assert (scene.frame_count, scene.timeline.start, scene.sampling) == (COUNT, START, Sampling(10, 1))
    found = scene.geolocator(CameraMotion.still(COUNT)).locate(np.array([3]), np.array([[10.0, 20.0]]))
    assert found == pytest.approx(lonlat([10, 20]), abs=1e-6)


def only_scene(archive, **options):
    """The one scene, which every other way of listing it must agree on."""
    (listed,), passed_over = scan_archive(str(archive), **options)
    assert relist(listed) == listed
    assert find_scene(listed.location, listed.fingerprint, str(archive)).url == listed.url
    return listed, list(map(str, passed_over))


@pytest.mark.parametrize("below", ["", "img", "frames", "l1a_frames", "L1A"])
def test_the_index_lies_among_the_frames_or_beside_their_folder(tmp_path, below):
    skysat(tmp_path / "a", below)
    listed, passed_over = only_scene(tmp_path)
    assert (listed.id, passed_over) == ("a" if below in ("", "img") else f"a/{below}", [])
    assert_timed_and_placed(open_scene(listed))
    assert_timed_and_placed(opened(tmp_path / "a" / below))


@pytest.mark.parametrize(("top", "method"), [("", zipfile.ZIP_STORED), (NAME, zipfile.ZIP_DEFLATED)])
def test_a_zip(tmp_path, top, method):
    target = zipped(skysat(tmp_path / "made", "l1a_frames"), tmp_path / "in" / f"{NAME}.zip", top, method)
    for archive in tmp_path / "in", target, f"zip://::{target}":
        listed, passed_over = only_scene(archive)
        assert (listed.id, passed_over) == (NAME, [])
        assert_timed_and_placed(open_scene(listed))
    assert np.array_equal(grey(open_scene(listed)), PAN[..., 0])


@pytest.mark.slow
def test_a_zip_on_s3_with_its_index_outside_and_rpcs_inside(tmp_path, s3, bucket):
    made = skysat(tmp_path / "made")
    for frame in list((made / "frames").iterdir()):
        frame.with_name(f"{frame.stem}_RPC.TXT").write_text(Satellite(15, 36.1).rpc_text(0))
    zipped(made / "frames", tmp_path / "in/a.zip")
    shutil.copy(made / "frame_index.csv", tmp_path / "in")
    s3.put(f"{tmp_path}/in/", f"{bucket}/", recursive=True)
    scene = open_scene(only_scene(bucket)[0])
    assert (scene.position_source, scene.timeline.start) == ("rpc", START)
    assert np.array_equal(grey(scene), PAN[..., 0])


@pytest.mark.parametrize("name", ["video.mp4", f"{NAME}.mp4", "anything.mp4"])
@pytest.mark.parametrize("packing", ["folder", "zip", "all in the zip", "zip and unpacked"])
def test_the_video_of_the_same_frames_is_not_counted_again(tmp_path, name, packing):
    archive = tmp_path / "in"
    made = skysat(archive / "a" if packing in ("folder", "zip and unpacked") else tmp_path / "made")
    if packing in ("zip", "zip and unpacked"):
        zipped(made, archive / "a/frames.zip")
    write_video((made if packing == "all in the zip" else archive / "a") / name, FRAMES)
    if packing == "all in the zip":
        zipped(made, archive / "a/frames.zip")
    listed, passed_over = only_scene(archive)
    assert_timed_and_placed(open_scene(listed))
    assert sum(f"{name}: it shows the same frames as" in line for line in passed_over) == 1
    # A video that was tracked before its frames could be read keeps its id.
    assert listed.id == (f"a/{name[:-4]}" if packing == "zip" else "a/frames")


def test_other_videos_are_no_twins(tmp_path):
    for name in "a", "b":
        zipped(skysat(tmp_path / "made" / name), tmp_path / f"in/{name}_frames.zip")
    for name in "a_video.mp4", "c.mp4":
        write_video(tmp_path / "in" / name, FRAMES)
    found = {scene.id: scene.kind for scene in list_scenes(str(tmp_path / "in"))}
    assert found == {"a_video": "frames", "b_frames": "frames", "c": "video"}
    write_video(tmp_path / "made/a/shorter.mp4", FRAMES[:12])
    assert [scene.id for scene in list_scenes(str(tmp_path / "made/a"))] == ["frames", "shorter"]


def test_a_zip_of_several_scenes_and_one_cut_short(tmp_path):
    write_images(tmp_path / "made/001/img", FRAMES[:3])
    write_video(tmp_path / "made/clip.mp4", FRAMES, g="5")
    data = zipped(tmp_path / "made", tmp_path / "in/set.zip").read_bytes()
    (tmp_path / "in/cut.zip").write_bytes(data[:5000])
    cut, frames, video = list_scenes(str(tmp_path / "in"))
    assert (cut.id, frames.id, video.id) == ("cut", "set/001", "set/clip")
    assert np.array_equal(colour(open_scene(frames)), FRAMES[:3])
    assert np.array_equal(colour(open_scene(video), [17]), colour(opened(tmp_path / "made/clip.mp4"), [17]))
    with pytest.raises(SceneError, match=r"cut\.zip.*not a whole zip"):
        open_scene(cut)


VENDOR = {
    "a_metadata.json": {
        "type": "Feature",
        "geometry": polygon(),
        "properties": {"acquired": "2021-03-17T07:06:22Z", "published": "2021-04-01T00:00:00Z"},
    },
    "metadata.json": {
        "Geometry": polygon(),
        "Time": {"Start": "2021-03-17T07:06:22", "End": "2021-03-17T07:06:24"},
        "Azimuth": {"Start": 48.3},
    },
    "a.json": {
        "start_time": "2021-03-17 07:06:22 UTC",
        "frame_rate": "10/1",
        "gsd": 1,
        "footprint": polygon(),
    },
}


@pytest.mark.parametrize("name", VENDOR)
def test_a_video_with_its_metadata(tmp_path, name):
    write_video(tmp_path / "a.mp4", FRAMES, rate=30 if name == "a.json" else 10)
    (tmp_path / name).write_text(json.dumps(VENDOR[name]), "utf-8-sig")
    for archive in tmp_path, tmp_path / "a.mp4":
        scene = open_scene(only_scene(archive)[0])
        assert_timed_and_placed(scene)
        assert scene.notes == ()
    assert opened(tmp_path, fps=5, gsd=2).sampling == Sampling(5, 2)


def test_a_duration_corrects_the_playback_rate_and_a_turned_outline_places_nothing(tmp_path):
    write_video(tmp_path / "a.mp4", FRAMES, rate=30)
    times = {"start": "2021-03-17T07:06:22", "end": "2021-03-17T07:06:25.8"}
    (tmp_path / "a.json").write_text(json.dumps({"time": times, "geometry": polygon(turn=0.5)}))
    scene = opened(tmp_path)
    assert (scene.sampling, scene.position_source) == (Sampling(5, 1), None)
    assert [note.split()[0] for note in scene.notes] == ["its", "positions"]


def test_metadata_goes_only_to_its_own_scene(tmp_path):
    for name in "ab":
        write_video(tmp_path / f"{name}.mp4", FRAMES[:2])
    before = list_scenes(str(tmp_path))
    (tmp_path / "metadata.json").write_text(json.dumps(VENDOR["metadata.json"]))
    (tmp_path / "a.json").write_text(json.dumps({"images": [], "annotations": []}))
    assert list_scenes(str(tmp_path)) == before
    assert list_scenes(str(tmp_path / "a.mp4")) == before[:1]
    (tmp_path / "b_metadata.json").write_text('{"acquired": "2021-03')
    assert "b_metadata.json was not used: Unterminated string" in opened(tmp_path / "b.mp4").notes[0]
    (tmp_path / "b_metadata.json").write_text('{"acquired": "03/04/2021"}')
    assert "is not a time such as" in opened(tmp_path / "b.mp4").notes[0]


def test_an_index_times_a_video_and_an_unused_one_is_named(tmp_path):
    shutil.rmtree(skysat(tmp_path / "a") / "frames")
    write_video(tmp_path / "a/clip.mp4", FRAMES, rate=30)
    skysat(tmp_path / "b", "unusual")
    scenes, (unused,) = scan_archive(str(tmp_path))
    assert (open_scene(scenes[0]).sampling, open_scene(scenes[0]).timeline.start) == (Sampling(10, 1), START)
    assert unused.location.endswith("b/frame_index.csv")


@pytest.mark.parametrize(
    "text",
    [
        "[Sequence]\nname=a\nimDir=img1\nframeRate=12.5\nseqLength=3\n",
        "\ufeff[sequence]\r\n  name = 100% a\r\n\r\n  FrameRate : 12,5 ; nominal\r\n",
        'framerate="25/2"',
    ],
)
def test_seqinfo(tmp_path, text):
    write_images(tmp_path / "a/img1", FRAMES[:3], numbers=[1, 2, 4])
    (tmp_path / "a/seqinfo.ini").write_text(text)
    for archive in tmp_path, tmp_path / "a/img1":
        listed = only_scene(archive)[0]
        assert (listed.id, open_scene(listed).timeline.seconds.tolist()) == ("a", [0, 0.08, 0.24])
    assert opened(tmp_path, fps=5).sampling.fps == 5
    (tmp_path / "a/seqinfo.ini").write_text("[Sequence]\nframeRate=fast\n")
    assert opened(tmp_path).notes == ("the rate in seqinfo.ini was not used: 'fast' is not a number",)


def item(name, assets, **properties):
    properties = {"proj:epsg": 32633, "proj:transform": [1, 0, 5e5, 0, -1, 4e6], **properties}
    made = pystac.Item(name, polygon(), [15, 36, 15.1, 36.2], START, properties)
    for key, href in assets.items():
        made.add_asset(key, pystac.Asset(str(href), roles=[key if key == "thumbnail" else "data"]))
    return made


@pytest.fixture
def catalogue(tmp_path):
    """Two items that lie apart from their assets, in a catalogue whose own links name its first home."""
    write_video(tmp_path / "clips/a.mp4", FRAMES, rate=30)
    write_video(tmp_path / "clips/b.mp4", FRAMES)
    write_images(tmp_path / "clips", FRAMES[:1], "thumb.png")
    zipped(skysat(tmp_path / "made"), tmp_path / "clips/b.zip")
    shutil.rmtree(tmp_path / "made")
    root = pystac.Catalog("all", "Everything")
    root.add_child(child := pystac.Catalog("2021", "A year"))
    clips = "../../clips"
    child.add_item(
        item(
            "first",
            {"thumbnail": f"{clips}/thumb.png", "video": f"{clips}/a.mp4"},
            **{"video:frame_rate": 10},
        )
    )
    child.add_item(item("second", {"video": f"{clips}/b.mp4", "frames": f"{clips}/b.zip"}))
    root.normalize_hrefs(str(tmp_path))
    root.save(pystac.CatalogType.RELATIVE_PUBLISHED)
    top = tmp_path / "catalog.json"
    top.write_text(top.read_text().replace(str(tmp_path), "/moved/away"))
    return top


def test_a_stac_catalogue_gives_the_scenes_of_its_folder(catalogue):
    by_catalogue, by_folder = list_scenes(str(catalogue)), list_scenes(str(catalogue.parent))
    assert [scene.id for scene in by_catalogue] == ["clips/a", "clips/b"]
    assert by_catalogue == by_folder == list(map(relist, by_folder))
    for listed in *by_catalogue, only_scene(catalogue.parent / "2021/first/first.json")[0]:
        assert_timed_and_placed(open_scene(listed))
    assert listed.id == "first"


def test_a_missing_asset_or_item_fails_alone(catalogue):
    (catalogue.parent / "clips/a.mp4").unlink()
    assert [scene.problem and scene.problem.split("/")[-1] for scene in list_scenes(str(catalogue))] == [
        None,
        "a.mp4 does not exist",
    ]
    (catalogue.parent / "2021/first/first.json").write_text("{")
    assert [bool(scene.problem) for scene in list_scenes(str(catalogue))] == [False, True]
    catalogue.write_text("[1]")
    with pytest.raises(UsageError, match="not a STAC item or catalogue"):
        list_scenes(str(catalogue))


def test_search_results_with_frames_as_assets(tmp_path):
    write_images(tmp_path / "data/f", FRAMES)
    frames = {f"{n}": path for n, path in enumerate(sorted((tmp_path / "data/f").iterdir()))}
    halved = {"proj:shape": [24, 32], "proj:transform": [2, 0, 5e5, 0, -2, 4e6], "video:frame_rate": 10}
    (tmp_path / "stac").mkdir()
    pystac.ItemCollection([item("pass", frames, **halved)]).save_object(str(tmp_path / "stac/found.json"))
    listed, passed_over = only_scene(tmp_path / "stac/found.json")
    assert (listed.id, passed_over) == ("pass", [])
    assert_timed_and_placed(open_scene(listed))
    with pytest.raises(UsageError, match="its assets lie elsewhere"):
        scan_archive(str(tmp_path / "stac"))


def test_a_remote_catalogue_works_but_may_not_point_to_local_files(catalogue):
    item("local", {"video": (catalogue.parent / "clips/a.mp4").as_uri()}).save_object(
        False, str(catalogue.parent / "local.json")
    )
    with web_server(catalogue.parent, indexes=False) as (url, _):
        scenes = list_scenes(f"{url}/catalog.json")
        assert [scene.id for scene in scenes] == ["clips/a", "clips/b"]
        for listed in scenes:
            assert_timed_and_placed(open_scene(listed))
        with pytest.raises(UsageError, match="on this machine"):
            list_scenes(f"{url}/local.json")


def test_extents_need_no_pixels(catalogue, tmp_path):
    skysat(tmp_path / "c")
    write_video(tmp_path / "d.mp4", FRAMES)
    for path in [*(tmp_path / "c/frames").iterdir(), tmp_path / "clips/a.mp4", tmp_path / "d.mp4"]:
        path.write_bytes(b"no pixels")
    *known, unknown = list_scenes(str(tmp_path))
    extents = [scene_extent(listed) for listed in known]
    extents.append(scene_extent(unknown, Overrides(start_time=START, footprint=lonlat(CORNERS))))
    for start, _, footprint in extents:
        assert start == START
        assert footprint.hausdorff_distance(shapely.Polygon(lonlat(CORNERS))) < 1e-6
    assert (len(extents), extents[0].end) == (4, START + timedelta(seconds=1.9))
    assert scene_extent(unknown) == (None, None, None)


def test_the_extent_of_an_rpc_without_a_height_crosses_the_antimeridian(tmp_path):
    fiji = Satellite(179.9995, -16.8)
    (write_images(tmp_path, FRAMES[:2]) / "a.rpc").write_text(fiji.rpc_text(0))
    footprint = scene_extent(list_scenes(str(tmp_path))[0]).footprint
    assert footprint.contains(shapely.Point(fiji.lonlat(0, np.array([[32.0, 24]]))[0]))
    assert (len(footprint.geoms), footprint.area < 1e-3) == (2, True)


def test_a_single_image_with_its_sidecars(tmp_path):
    write_images(tmp_path, FRAMES[:2], "port_{}.png")
    (tmp_path / "port_2.PGW").write_text("1\n0\n0\n-1\n500000.5\n3999999.5\n")
    (tmp_path / "port_2.prj").write_text(pyproj.CRS(32633).to_wkt("WKT1_ESRI"))
    listed, _ = only_scene(tmp_path / "port_2.png")
    scene = open_scene(listed)
    assert (listed.id, scene.position_source, scene.sampling) == ("port_2", "transform", Sampling(None, 1))
    assert np.array_equal(colour(scene), FRAMES[1:2])
    (tmp_path / "port_1.png").unlink()
    assert only_scene(tmp_path)[0] == listed


def test_stills_make_each_image_a_scene(tmp_path):
    write_images(tmp_path / "a", [FRAMES[0], FRAMES[1, :20]], "{}.png")
    write_images(tmp_path, FRAMES[:2], "{}.jpg", ["dock", "dock_mask"])
    write_video(tmp_path / "clip.mp4", FRAMES[:3])
    scenes, (mask,) = scan_archive(str(tmp_path), stills=True)
    assert {scene.id: open_scene(scene).frame_count for scene in scenes} == {
        "a/1": 1,
        "a/2": 1,
        "clip": 3,
        "dock": 1,
    }
    assert "dock_mask.jpg: it is a mask" in str(mask)
    assert list(map(relist, scenes)) == scenes
    assert find_scene(scenes[1].location, scenes[1].fingerprint, "") == list_scenes(scenes[1].url)[0]


def test_what_looks_like_footage_is_tracked_or_named(tmp_path):
    write_video(tmp_path / "a.mp4", FRAMES)
    write_video(tmp_path / "a.webm", FRAMES, "libvpx")
    write_video(tmp_path / "b.ts", FRAMES).rename(tmp_path / "no suffix")
    write_images(tmp_path / "one", FRAMES[:1], "frame_{:04}.png")
    write_images(tmp_path / "odd", FRAMES[:9], "{}.bmp")
    for path in list((tmp_path / "odd").iterdir()):
        path.rename(path.with_suffix(".pic"))
    write_tiff(tmp_path / "dem.tif", pictures(1)[0])
    for name in "c.tar.gz", "d.vrt", "e.m3u8", "notes.txt", "licence", "f.dat":
        (tmp_path / name).write_text("Not footage.\n" * 99)
    scenes, passed_over = scan_archive(str(tmp_path))
    assert {scene.id: open_scene(scene).frame_count for scene in scenes} == {
        "a": 20,
        "no suffix": 20,
        "odd": 9,
        "one": 1,
    }
    assert list(map(relist, scenes)) == scenes
    named = [one.location.removeprefix(f"{tmp_path}/") for one in passed_over]
    assert named == ["a.webm", "c.tar.gz", "d.vrt", "dem.tif", "e.m3u8"]
    with pytest.raises(UsageError, match=r"d\.vrt: it points to other files"):
        scan_archive(str(tmp_path / "d.vrt"))


def test_the_content_hash_survives_a_copy_to_any_store(tmp_path, s3, bucket, monkeypatch):
    def fingerprints(archive):
        return [content_hash(scene) for scene in list_scenes(str(archive))]

    write_video(skysat(tmp_path / "in/a").parent / "b.mp4", FRAMES)
    s3.put(f"{tmp_path}/in/", f"{bucket}/", recursive=True)
    shutil.copytree(tmp_path / "in", tmp_path / "copy", copy_function=shutil.copy)
    assert fingerprints(tmp_path / "in") == fingerprints(tmp_path / "copy") == fingerprints(bucket)
    for path in tmp_path / "copy/b.mp4", max((tmp_path / "copy/a/frames").iterdir()):
        data = path.read_bytes()
        path.write_bytes(data[:20] + b"!" + data[21:])
    assert not {*fingerprints(tmp_path / "in")} & {*fingerprints(tmp_path / "copy")}
    monkeypatch.setattr("orbitrack.io.content.WHOLE_BYTES", 2048)
    assert fingerprints(tmp_path / "in") == fingerprints(bucket)
    assert not {*fingerprints(tmp_path / "in")} & {*fingerprints(tmp_path / "copy")}
