import pytest

from orbitrack.io import content, storage
from orbitrack.io.content import content_hash
from orbitrack.io.discovery import list_scenes


@pytest.fixture
def folder(tmp_path):
    for number in range(3):
        (tmp_path / f"{number}.png").write_bytes(bytes(range(251)) * (40 + number))
    return tmp_path


@pytest.mark.parametrize(
    ("limit", "stored"),
    [(2**28, "30873-608363c1235f1d60d4c11111dcade8b7"), (2048, "30873-575ffcd02882d620cff84594ca21d669")],
    ids=["small", "large"],
)
def test_the_hashes_that_earlier_releases_stored_can_be_made_again(folder, monkeypatch, limit, stored):
    monkeypatch.setattr(content, "WHOLE_BYTES", limit)
    assert content_hash(*list_scenes(str(folder)), is_sparse=False) == stored


def test_a_large_scene_is_known_by_short_pieces_from_the_start_and_middle_of_each_frame(folder, monkeypatch):
    for name, value in {"WHOLE_BYTES": 20_000, "PIECE_BYTES": 1000, "MIN_PIECES": 2}.items():
        monkeypatch.setattr(content, name, value)
    pieces, read = [], storage.read_pieces
    monkeypatch.setattr(storage, "read_pieces", lambda *given: pieces.extend(got := read(*given)) or got)
    hashes = {content_hash(*list_scenes(str(folder)))}
    assert len(b"".join(pieces)) < 7000
    for path in folder.iterdir():
        data = path.read_bytes()
        path.write_bytes(data[:5500] + b"\xff" + data[5501:])
        hashes.add(content_hash(*list_scenes(str(folder))))
    assert len(hashes) == 4
