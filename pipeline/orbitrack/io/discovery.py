"""List the scenes of an archive, with their ids and fingerprints. No pixel is read."""

import hashlib
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from orbitrack.errors import UsageError
from orbitrack.io import formats, names, stac, storage
from orbitrack.io.deliveries import describe, without_copies
from orbitrack.io.formats import has_suffix
from orbitrack.io.layouts import FRAME_FOLDER, IMG_FOLDERS, Footage, Kind, Tree
from orbitrack.io.metadata import Metadata
from orbitrack.io.readers.base import MAX_BANDS
from orbitrack.io.storage import Entry

_CATALOGUES = ("catalog.json", "collection.json")
_MAX_NEIGHBOURS = 16  # JSON files beside a named file that are read although they are not named after it.


@dataclass(frozen=True)
class ListedScene:
    """A scene as a listing shows it."""

    id: str
    kind: Kind
    url: str
    """The file, Zarr store or folder of frames. It may hold a secret: show `location`."""
    base: str
    """The folder that holds all of its files."""
    fingerprint: str
    """Changes whenever one of its files does. It survives a move that keeps their times or ETags."""
    modified: float
    """The time of its newest file, in seconds since 1970."""
    size: int
    files: tuple[str, ...] = ()
    """Its file, or a folder's frames in order, as paths below `base`. Empty for a Zarr store."""
    problem: str | None = None
    """Why it can't be opened."""
    sidecars: tuple[str, ...] = ()
    """The files that describe it, as paths below `base`."""
    metadata: Metadata | None = None
    """What a STAC item or a vendor's JSON says of it."""
    archived: str | None = None
    """A zip or JSON file of its own in cold storage, without which `url` and `fingerprint` may be off."""

    @property
    def location(self) -> str:
        return storage.redact(self.url)

    @property
    def urls(self) -> list[str]:
        """Each of its files, or its Zarr store."""
        return [storage.join(self.base, name) for name in (*self.files, *self.sidecars)] or [self.url]


class PassedOver(NamedTuple):
    """Something that looks like footage, and is in no scene."""

    location: str
    reason: str

    def __str__(self) -> str:
        return f"{self.location}: {self.reason}"


class Listing(NamedTuple):
    scenes: list[ListedScene]
    """Sorted by id."""
    passed_over: list[PassedOver]


def scan_archive(archive: str, *, stills: bool = False) -> Listing:
    """List the scenes of an archive, and whatever else in it looks like footage.

    Args:
        archive: The path or URL of a scene, of a tree of them, or of a STAC item or catalogue.
        stills: Make each image a scene, and not a frame of its folder's.

    Raises:
        UsageError: The archive does not exist or holds no scene, which usually means a wrong path or a lost
            mount.
    """
    listing = _scan(storage.absolute(archive), stills)
    if not listing.scenes:
        raise UsageError(
            f"There is no scene in {storage.redact(archive)}. A scene is a video, an image, a Zarr store, "
            "a NetCDF file or a folder of numbered frames."
            + "".join(f" Passed over {one}." for one in listing.passed_over[:3])
        )
    return listing


def list_archive(archive: str, *, stills: bool = False) -> list[ListedScene]:
    """The scenes that `scan_archive` finds."""
    return scan_archive(archive, stills=stills).scenes


def list_scenes(archive: str, *, stills: bool = False) -> list[ListedScene]:
    """Like `list_archive`, but an archive that exists may hold no scene."""
    return _scan(storage.absolute(archive), stills).scenes


def relist(scene: ListedScene) -> ListedScene | None:
    """The scene as its files are now, or None if it is gone."""
    folder = posixpath.dirname(scene.files[0]) if scene.files else ""
    try:
        own = storage.walk(scene.url)
    except ValueError:  # Its zip is no longer whole.
        return None
    if not own:
        return None
    if scene.kind == "zarr":
        footage: Footage | None = Footage("zarr", "", "", own)
    elif scene.kind == "frames":
        above = {name for name in scene.sidecars if posixpath.dirname(name) != folder}
        entries = _renamed(own, folder) + _stat_all(
            scene.base, above | set(formats.INDEXES if folder else ())
        )
        suffixes = (*formats.IMAGES, posixpath.splitext(scene.files[0])[1].lower())
        images = [
            e.name for e in own if "/" not in e.name and e.name[0] != "." and has_suffix(e.name, suffixes)
        ]
        footage = Tree(scene.base, entries).frame_scene(folder, images)
    else:
        files = _renamed(own, scene.files[0])
        footage = Footage(scene.kind, scene.files[0], "", files, _stat_all(scene.base, scene.sidecars))
    if footage is None:
        return None
    return replace(_listed(scene.base, replace(footage, metadata=scene.metadata)), id=scene.id, url=scene.url)


def find_scene(source: str, fingerprint: str, archive: str) -> ListedScene | None:
    """The scene behind a row of the scenes table, or None if its files are gone or have changed."""
    # Listing the scene alone is quick. What lies further off, such as a STAC item, needs the whole archive.
    places = [(source, False), (storage.split(source)[0], False), (archive, False), (archive, True)]
    if posixpath.basename(source).lower() not in IMG_FOLDERS:
        del places[1]
    for place, stills in places:
        with suppress(UsageError):
            for scene in list_scenes(place, stills=stills) if place else ():
                if (scene.location, scene.fingerprint) == (source, fingerprint):
                    return scene
    return None


def _scan(root: str, stills: bool) -> Listing:
    if (zipped := storage.in_zip(root)) and not zipped[1]:
        root = zipped[0]
    try:
        entries = storage.walk(root)
    except ValueError as error:
        raise UsageError(f"{storage.redact(root)}: {error}") from None
    if not entries:
        fs, path = storage.filesystem(root)
        if not fs.exists(path):
            raise UsageError(f"{storage.redact(root)} does not exist")
    folder, name = storage.split(root)
    if entries and not entries[0].name:
        return (
            _scan_catalogue(root, stills)
            if has_suffix(name, formats.JSON)
            else _scan_file(root, entries[0], stills)
        )
    tree = Tree(root, entries, stills)
    if FRAME_FOLDER.fullmatch(name) and (indexes := _neighbours(folder, name, formats.INDEXES)):
        tree = Tree(folder, _renamed(entries, name) + indexes, stills)
    found = without_copies(tree, tree.find())
    if not found and (catalogues := [entry.name for entry in entries if entry.name in _CATALOGUES]):
        return _scan_catalogue(storage.join(root, catalogues[0]), stills)
    if not found and len(tree.loose_images) == 1:
        del tree.passed_over[tree.loose_images[0]]
        found = [tree.file_scene("image", tree.entry(tree.loose_images[0]))]
    return _listing(tree, describe(tree, found))


def _scan_file(url: str, entry: Entry, stills: bool) -> Listing:
    folder, name = storage.split(url)
    beside = storage.list_names(folder)
    suffixes = (
        *formats.JSON,
        *formats.INDEXES,
        *(formats.SIDECARS if not has_suffix(name, formats.VIDEOS) else ()),
    )
    tree = Tree(folder, [entry._replace(name=name), *_neighbours(folder, name, suffixes, beside)], stills)
    found = without_copies(tree, tree.find()) if has_suffix(name, (".zip",)) else tree.named_file(name)
    alike = formats.IMAGES if has_suffix(name, formats.IMAGES) else (*formats.VIDEOS, *formats.NETCDF, ".zip")
    # A zip's twin video is the same scene, and so no neighbour.
    stems = {posixpath.splitext(other)[0] for other in beside if has_suffix(other, alike)}
    describe(tree, found, has_neighbours=len(stems) > 1)
    tree.passed_over = {path: why for path, why in tree.passed_over.items() if path.startswith(name)}
    scenes, passed_over = _listing(tree, found)
    # A signed URL must stay exactly as it was typed.
    return Listing(
        [replace(one, url=url) if one.files == (name,) and one.kind != "frames" else one for one in scenes],
        passed_over,
    )


def _neighbours(
    folder: str, name: str, suffixes: tuple[str, ...], beside: Sequence[str] | None = None
) -> list[Entry]:
    """The files with those suffixes in a folder that may describe the file or folder of that name."""
    stem = posixpath.splitext(name)[0]
    beside = storage.list_names(folder) if beside is None else beside
    # Most web servers list no folder, so the usual names are asked for.
    guesses = [
        f"{stem}.json",
        f"{stem}_metadata.json",
        *formats.INDEXES,
        *(stem + s for s in formats.usual_sidecars(name)),
    ]
    candidates = [other for other in beside or guesses if has_suffix(other, suffixes)]
    few = sum(has_suffix(other, formats.JSON) for other in candidates) <= _MAX_NEIGHBOURS
    wanted = [
        other
        for other in candidates
        if other.lower().startswith(stem.lower()) or has_suffix(other, formats.INDEXES + formats.JSON * few)
    ]
    return _stat_all(folder, wanted)


def _stat_all(folder: str, paths: Iterable[str]) -> list[Entry]:
    def stat(path: str) -> Entry | None:
        with suppress(PermissionError):  # Stores that list nothing refuse a key that is not there.
            entry = storage.stat(storage.join(folder, path))
            return entry and entry._replace(name=path)
        return None

    return list(filter(None, storage.prefetch(stat, paths, folder)))


def _renamed(entries: Iterable[Entry], prefix: str) -> list[Entry]:
    return [entry._replace(name=posixpath.join(prefix, entry.name).rstrip("/")) for entry in entries]


def _scan_catalogue(url: str, stills: bool) -> Listing:
    """The scenes of each STAC item. One below the catalogue's folder has its path as its id."""
    top, scenes, passed_over = storage.split(url)[0], [], []
    items = stac.read_catalogue(url)
    if [item.url for item in items if item.problem] == [url]:
        raise UsageError(str(items[0].problem))
    for item, found in zip(
        items, storage.prefetch(lambda item: _scan_item(item, stills), items, url), strict=True
    ):
        if not found.scenes and not found.passed_over:
            passed_over.append(
                PassedOver(storage.redact(item.url), f"its item {item.id} has no asset that is footage")
            )
        passed_over += found.passed_over
        for scene in found.scenes:
            place = storage.in_zip(scene.url)
            folder = storage.split(place[0] if place else scene.url)[0]
            if scene.size and f"{folder}/".startswith(f"{top}/"):
                is_img = scene.kind == "frames" and storage.split(scene.url)[1].lower() in IMG_FOLDERS
                below = folder[len(top) + 1 :]
                scene_id = below if is_img and below and not place else posixpath.join(below, scene.id)
            else:
                scene_id = item.id if len(found.scenes) == 1 else f"{item.id}/{scene.id}"
            scenes.append(replace(scene, id=scene_id))
    return _unique(list({scene.url: scene for scene in scenes}.values()), passed_over)


def _scan_item(item: stac.Item, stills: bool) -> Listing:
    """An item's frames if it has any, or else its videos, or else one image. The rest show the same scene."""
    assets = [url for url in item.assets if not has_suffix(storage.split(url)[1], formats.NOT_FOOTAGE)]
    images = [url for url in assets if has_suffix(storage.split(url)[1], formats.IMAGES)]
    videos = [url for url in assets if has_suffix(storage.split(url)[1], formats.VIDEOS)]
    others = [url for url in assets if url not in {*images, *videos}]
    frames = names.find_frames(storage.split(url)[1] for url in images)
    # A few numbered images are more likely the bands of one.
    is_sequence = len(frames.names) > MAX_BANDS and not frames.problem and not stills
    folders = [storage.split(images[0])[0]] if is_sequence else []
    for chosen in [] if item.problem else (others, folders, videos, images if stills else images[:1]):
        scenes, passed_over = [], []
        for url in chosen:
            metadata = item.assets.get(url) or item.assets[images[0]]
            try:
                found = _scan(url, stills)
            except UsageError as error:
                scenes.append(_unreadable(item, url, str(error)))
                continue
            passed_over += found.passed_over if url not in folders else []
            own = [one for one in found.scenes if url not in folders or one.url == url]
            scenes += [_described(one, metadata) for one in own]
        if scenes:
            rest = [url for url in assets if url not in chosen and not (url in images and chosen is folders)]
            reason = f"the item {item.id} is read from {scenes[0].location}"
            return Listing(scenes, passed_over + [PassedOver(storage.redact(url), reason) for url in rest])
    return Listing([_unreadable(item, item.url, item.problem)] if item.problem else [], [])


def _unreadable(item: stac.Item, url: str, problem: str) -> ListedScene:
    return ListedScene(item.id, "video", url, storage.split(url)[0], hashed(problem), 0, 0, problem=problem)


def _described(scene: ListedScene, metadata: Metadata) -> ListedScene:
    merged = metadata.over(scene.metadata)
    return scene if merged == scene.metadata else relist(replace(scene, metadata=merged)) or scene


def _listing(tree: Tree, found: Sequence[Footage]) -> Listing:
    sharing = Counter(footage.package for footage in found)
    scenes = [
        replace(_listed(tree.root, one), id=_scene_id(tree.root, one, sharing[one.package] == 1))
        for one in found
    ]
    return _unique(scenes, [PassedOver(tree.location(path), why) for path, why in tree.passed_over.items()])


def _unique(scenes: Sequence[ListedScene], passed_over: list[PassedOver]) -> Listing:
    """One scene for each id. Two in usual formats fail, and one in a rarer format gives way."""
    by_id = defaultdict(list)
    for scene in scenes:
        by_id[scene.id].append(scene)
    unique = []
    for _, namesakes in sorted(by_id.items()):
        first, *rivals = [scene for scene in namesakes if _is_usual(scene)] or namesakes
        passed_over += [
            PassedOver(
                scene.location, f"its id belongs to {first.location}; rename it if it is another scene"
            )
            for scene in namesakes
            if scene is not first and scene not in rivals
        ]
        places = " and ".join(scene.location for scene in (first, *rivals))
        unique.append(
            replace(first, problem=f"{places} would share one id; rename one of them") if rivals else first
        )
    return Listing(unique, sorted(set(passed_over)))


def _is_usual(scene: ListedScene) -> bool:
    suffixes = {"video": formats.USUAL_VIDEOS, "frames": formats.USUAL_IMAGES}.get(scene.kind, ())
    is_usual = scene.kind == "zarr" or any(has_suffix(name, suffixes) for name in scene.files[:1])
    return is_usual and not storage.in_zip(scene.url)


def _listed(root: str, footage: Footage) -> ListedScene:
    """The scene, without its id."""
    members = [*footage.files, *footage.sidecars]
    paths = [entry.name[len(footage.base) :].lstrip("/") for entry in members]
    labels = paths if footage.kind in ("zarr", "frames") else ["", *paths[1:]]
    state = [(label, entry.size, entry.version) for label, entry in zip(labels, members, strict=True)]
    return ListedScene(
        id="",
        kind=footage.kind,
        url=storage.join(root, footage.path),
        base=storage.join(root, footage.base),
        fingerprint=hashed((state, footage.metadata) if footage.metadata else state),
        modified=max(entry.modified for entry in members),
        size=sum(entry.size for entry in members),
        files=() if footage.kind == "zarr" else tuple(paths[: len(footage.files)]),
        problem=footage.problem,
        sidecars=tuple(paths[len(footage.files) :]),
        metadata=footage.metadata,
        archived=footage.archived,
    )


def hashed(state: object) -> str:
    return hashlib.sha256(repr(state).encode()).hexdigest()[:32]


def _scene_id(root: str, footage: Footage, is_alone: bool) -> str:
    """The path below the archive without its suffix or, where that is empty, the archive's own name."""
    if footage.name is not None:
        path = footage.name
    elif footage.package != footage.path and is_alone:
        path = footage.package[: -len(".zip")].removesuffix(".zarr")
    else:
        path = footage.path if footage.kind in ("frames", "zarr") else posixpath.splitext(footage.path)[0]

    def trimmed(path: str) -> str:
        parent, _, name = path.rpartition("/")
        if footage.kind == "zarr":
            return re.sub(r"(?i)\.zarr$", "", path)
        is_img = name.lower() in IMG_FOLDERS and (footage.kind == "frames" or footage.name)
        return parent if is_img else path

    folder, last = storage.split(root)
    name = trimmed(path) or trimmed(last) or storage.split(folder)[1] or "scene"
    name = re.sub(r"(?i)\.zip!(?=/|$)", "", name)
    return name.encode(errors="backslashreplace").decode()  # A file name need not be valid UTF-8.
