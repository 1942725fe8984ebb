"""Recognises published scenes in a new place, and keeps ids unique when several archives feed one output."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from orbitrack.errors import OrbitrackError, UsageError
from orbitrack.io import storage
from orbitrack.io.content import SPARSE, content_hash
from orbitrack.io.discovery import ListedScene, find_scene
from orbitrack.tables.result import storable
from orbitrack.tables.store import Published


def find_moves(
    archive: str, scenes: Sequence[ListedScene], published: Mapping[str, Published]
) -> dict[str, Published]:
    """For each listed scene whose files were published from another archive or under another id, that row.

    Raises:
        UsageError: A scene would enter the output under a second id, or take the id of a different scene.
    """
    root, listed_ids = storable(archive), {listed.id for listed in scenes}
    foreign = {scene_id: row for scene_id, row in published.items() if row.archive != root}
    by_source = {row.source: row for row in foreign.values()}
    unlisted = defaultdict(list)  # By fingerprint and by size.
    for old in published.values():
        if old.status == "done" and old.scene_id not in listed_ids:
            unlisted[old.fingerprint].append(old)
            unlisted[(old.content_hash or "").partition("-")[0]].append(old)
    is_gone = cache(_is_gone)

    def earlier(listed: ListedScene) -> Published | None:
        source = storable(listed.location)
        if (twin := by_source.get(source)) and twin.scene_id != listed.id:
            raise UsageError(
                f"{source} is already in this output as {twin.scene_id!r}, and would enter again as "
                f"{listed.id!r}: run on {twin.archive} (--only picks scenes), or use another output"
            )
        if listed.id in foreign:
            return _same_files(listed, [foreign[listed.id]])
        alike = unlisted.get(listed.fingerprint, []) + unlisted.get(str(listed.size), [])
        return _same_files(listed, [row for row in alike if is_gone(row.source)])

    unknown = [listed for listed in scenes if listed.id in foreign or listed.id not in published]
    with ThreadPoolExecutor() as pool:
        found = pool.map(earlier, unknown) if foreign or unlisted else ()
        moves = {listed.id: row for listed, row in zip(unknown, found, strict=False) if row}

    moved_archives = {row.archive for row in moves.values()}
    for listed in unknown:
        row, source = foreign.get(listed.id), storable(listed.location)
        if not row or listed.id in moves or row.source == source or row.status == "failed":
            continue
        if not (row.archive in moved_archives and is_gone(row.source)):  # Or it moved, and changed too.
            raise UsageError(
                f"{source} would take the id {listed.id!r}, which in this output is {row.source}, and their "
                "files differ: rename it, `orbitrack forget` the other, or use another output"
            )
    return moves


def _same_files(listed: ListedScene, rows: Sequence[Published]) -> Published | None:
    """The first of the rows that was made from the same bytes. They are read only if a listing can't tell."""
    content = cache(partial(content_hash, listed))
    for row in rows:
        same_listing = row.fingerprint == listed.fingerprint
        if row.source == storable(listed.location):
            is_same = same_listing
        elif not row.content_hash:  # An earlier release kept none, but the old files may still be there.
            old = None if same_listing else find_scene(row.source, row.fingerprint, row.archive)
            is_same = same_listing or (old is not None and content_hash(old) == content())
        elif same_listing and not (storage.is_local(row.source) and Path(row.source).exists()):
            is_same = True
        else:  # Two scenes on a disk can have equal sizes and times, as when they come from one tar file.
            stored = row.content_hash
            is_same = stored.startswith(f"{listed.size}-") and stored == content(stored.endswith(SPARSE))
        if is_same:
            return row
    return None


def _is_gone(source: str) -> bool:
    """False unless the place can be listed and is empty. A scene that was tracked from an array has none."""
    with suppress(OSError, OrbitrackError):
        return bool(source) and not storage.walk(source)
    return False
