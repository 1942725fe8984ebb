"""An archive that has moved is recognised, and several archives can share an output."""

import json
import os
import shutil
from functools import partial

import pytest

from orbitrack import UsageError, run
from orbitrack.io.content import SPARSE, content_hash
from orbitrack.tables.store import Store
from tests.engine.blobs import blob_frames, column, command, rows, snapshot, track_counts, write_frames
from tests.tables.samples import as_format_1


def copy_with_new_times(source, target):
    shutil.copytree(source, target, copy_function=shutil.copyfile)


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree, copy_with_new_times])
def test_a_moved_archive_keeps_its_results_settings_and_detections(archive, out, tmp_path, detector, move):
    run(archive, out, fps=10)
    points = snapshot(out / "points")
    move(archive, moved := tmp_path / "moved")
    assert run(moved, out, dry_run=True).moved == ["a", "b"]

    summary = run(moved, out)
    assert (summary.done, summary.moved, summary.unchanged) == ([], ["a", "b"], ["a", "b"])
    assert column(out, "source") == {"a": f"{moved}/a", "b": f"{moved}/b"}
    assert snapshot(out / "points") == points
    state = json.loads(command("status", out, "--json"))
    assert (state["missing"], state["waiting"], state["unlisted"]) == ([], {}, {})

    assert run(moved, out, tracker="botsort").done == ["a", "b"]
    assert detector.frames_seen == 80
    write_frames(moved / "c", blob_frames())
    run(moved, out)
    assert set(column(out, "fps").values()) == {10}


def test_a_copy_of_what_an_earlier_release_tracked_is_compared_with_the_original(archive, out, tmp_path):
    run(archive, out, fps=10)
    as_format_1(Store(str(out)))
    shutil.rmtree(out / "_settings")
    copy_with_new_times(archive, tmp_path / "copy")
    assert run(tmp_path / "copy", out).moved == ["a", "b"]
    assert run(tmp_path / "copy", out, backfill=True).done == ["a", "b"]
    assert column(out, "fps") == {"a": 10, "b": 10}


def test_an_archive_uploaded_to_s3_repeats_no_inference(archive, out, detector, s3, bucket):
    run(archive, out)
    s3.put(f"{archive}/", f"{bucket}/archive/", recursive=True)
    assert run(f"{bucket}/archive", out, height=5).done == ["a", "b"]
    assert detector.frames_seen == 80


def test_a_scene_that_changed_on_the_way_is_redone_alone(archive, out, tmp_path, detector):
    run(archive, out, fps=10)
    moved = archive.rename(tmp_path / "moved")
    write_frames(moved / "a", blob_frames(movers=3))
    assert run(moved, out).done == ["a"]
    assert (track_counts(out), column(out, "fps")) == ({"a": 3, "b": 2}, {"a": 10, "b": 10})


def test_a_move_that_changes_ids_counts_no_scene_twice(archive, out, tmp_path, detector):
    run(archive, out, fps=10)
    (tmp_path / "all").mkdir()
    archive.rename(tmp_path / "all/2025")
    assert run(tmp_path / "all", out).pruned == ["a", "b"]
    assert column(out, "fps") == {"2025/a": 10, "2025/b": 10}
    assert detector.frames_seen == 80


def test_a_renamed_scene_repeats_no_inference_and_its_old_rows_wait_to_be_pruned(archive, out, detector):
    run(archive, out)
    (archive / "a").rename(archive / "z")
    assert run(archive, out, dry_run=True).planned == {"z": "renamed: it was a"}
    summary = run(archive, out, prune=True)
    assert (summary.done, summary.pruned, detector.frames_seen) == (["z"], ["a"], 80)


def test_other_footage_with_equal_names_sizes_and_times_is_no_move(tmp_path, out, detector):
    for seed, name in enumerate(["one", "two"]):
        write_frames(tmp_path / name / "a", blob_frames(seed, count=8), "bmp")
        for file in (tmp_path / name / "a").iterdir():
            os.utime(file, (1, 1))
    run(tmp_path / "one", out)
    before = rows(out, "scenes")
    with pytest.raises(UsageError, match="would take the id 'a'"):
        run(tmp_path / "two", out)
    assert rows(out, "scenes") == before


def test_a_scene_never_enters_under_a_second_id(archive, out, tmp_path):
    run(archive, out)
    with pytest.raises(
        UsageError, match="already in this output as 'a', and would enter again as 'archive/a'"
    ):
        run(tmp_path, out)


def test_what_one_scenes_folder_was_told_does_not_spread_to_its_neighbours(archive, out):
    run(archive / "a", out, fps=5)
    assert run(archive, out).done == ["b"]
    assert run(archive, out).done == []
    assert column(out, "fps") == {"a": 5, "b": None}


@pytest.mark.parametrize("is_sparse", [True, False], ids=["this-release", "an-earlier-one"])
def test_a_copy_of_a_large_scene_is_known_by_either_kind_of_hash(
    archive, out, tmp_path, detector, monkeypatch, is_sparse
):
    monkeypatch.setattr("orbitrack.io.content.WHOLE_BYTES", 4096)
    monkeypatch.setattr("orbitrack.engine.worker.content_hash", partial(content_hash, is_sparse=is_sparse))
    run(archive, out)
    assert {stored.endswith(SPARSE) for stored in column(out, "content_hash").values()} == {is_sparse}
    copy_with_new_times(archive, tmp_path / "copy")
    assert run(tmp_path / "copy", out).moved == ["a", "b"]
