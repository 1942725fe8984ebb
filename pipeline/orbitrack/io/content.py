"""A hash of a scene's names, sizes and bytes, which is the same for a copy on any store."""

import hashlib
from collections.abc import Sequence

from orbitrack.io import storage
from orbitrack.io.discovery import ListedScene, hashed
from orbitrack.io.readers.base import wrap_errors

WHOLE_BYTES = 2**28
"""All of a scene up to this size is hashed. Of a larger one, evenly spaced pieces are."""
PIECE_BYTES = 2**16
MIN_PIECES = 64
SPARSE = "-sparse"
"""Ends the hash of a larger scene. Without it, the hash is an earlier release's, whose pieces were longer."""


def content_hash(scene: ListedScene, is_sparse: bool = True) -> str:
    """The size comes first, so most scenes are told apart unread."""
    paths = (
        [entry.name for entry in storage.walk(scene.url)]
        if scene.kind == "zarr"
        else [*scene.files, *scene.sidecars]
    )
    is_whole = scene.size <= WHOLE_BYTES
    digests = _whole_digests(scene, paths) if is_whole else _sampled_digests(scene, paths, is_sparse)
    # As in `fingerprint`, a scene that is one file does not depend on that file's name.
    labels = paths if scene.kind in ("zarr", "frames") else []
    return f"{scene.size}-{hashed((labels, digests, scene.metadata))}{SPARSE * (is_sparse and not is_whole)}"


def _whole_digests(scene: ListedScene, paths: Sequence[str]) -> list[tuple[int, str]]:
    """Each file's size and MD5. A remote listing gives both, which spares reading the scene a second time.

    An ETag of 32 digits is the MD5 unless the bucket encrypts with keys of its own, so one file is checked.
    """

    def read(url: str) -> tuple[int, str]:
        with wrap_errors(url):
            data = storage.read_bytes(url)
        return len(data), hashlib.md5(data, usedforsecurity=False).hexdigest()

    listing = {} if storage.is_on_this_machine(scene.url) else _listing(scene)
    tags = {url: (entry.size, entry.version.strip('"')) for url, entry in listing.items()}
    tags = {url: (size, tag) for url, (size, tag) in tags.items() if len(tag) == 32}
    if len(tags) < 2 or tags[first := next(iter(tags))] != read(first):
        tags = {}
    urls = (storage.join(scene.base, path) for path in paths)
    return list(storage.prefetch(lambda url: tags.get(url) or read(url), urls, scene.base))


def _sampled_digests(scene: ListedScene, paths: Sequence[str], is_sparse: bool) -> list[tuple[int, str]]:
    """Each file's size, and a hash of some pieces of it."""
    count, listing = max(len(paths), MIN_PIECES), _listing(scene)
    longest = WHOLE_BYTES // count
    stride = max(longest, longest * scene.size // WHOLE_BYTES)
    piece = min(longest, PIECE_BYTES) if is_sparse else longest

    def digest(path: str) -> tuple[int, str]:
        with wrap_errors(url := storage.join(scene.base, path)):
            if not (entry := listing.get(url) or storage.stat(url)):
                raise FileNotFoundError(url)
            # A frame starts with its header, and then perhaps a blank border, so its middle counts too.
            middle = [entry.size // 2] if is_sparse and entry.size > piece else []
            pieces = storage.read_pieces(url, [*range(0, entry.size, stride), *middle], piece)
        return entry.size, hashlib.sha256(b"".join(pieces)).hexdigest()

    return list(storage.prefetch(digest, paths, scene.base))


def _listing(scene: ListedScene) -> dict[str, storage.Entry]:
    return {storage.join(scene.url, entry.name): entry for entry in storage.walk(scene.url)}
