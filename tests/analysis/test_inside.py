import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.photos import encoded, textured, tinted, write
from tests.runs import SMALL, counted_images
from trainer.analysis import search
from trainer.analysis.codes import train_encoder


@given(st.integers(1, 60), st.integers(1, 70))
def test_searches_match_brute_force(size, count):
    random = np.random.default_rng(size)
    stored, queries = random.normal(size=(size, 8)).astype(np.float32), random.normal(size=(3, 8))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "CHUNK_VALUES", 64)
        found = search.nearest_features(stored, queries, count)
    for query, matches in zip(queries, found, strict=True):
        distances = np.linalg.norm(stored - query, axis=1)
        assert [row for row, _ in matches] == np.argsort(distances)[:count].tolist()
        assert [item for _, item in matches] == pytest.approx(np.sort(distances)[:count])
    bits = random.integers(2, size=(size + 1, 256), dtype=np.uint8)
    words, differing = np.packbits(bits, axis=1).view(np.uint64), (bits[1:] != bits[0]).sum(1)
    expected = sorted(enumerate(differing.tolist()), key=lambda pair: pair[1])[:count]
    assert search.nearest_codes(words[1:].T.copy(), words[0], count) == expected


def test_codes_keep_neighbours_better_than_random_projections():
    random = np.random.default_rng(0)
    labels = np.arange(600) % 20
    points = (random.normal(size=(20, 200))[labels] + 1.5 * random.normal(size=(600, 200))).astype(
        np.float32
    )
    trained = train_encoder(points, 64)

    def precision(encoder):
        codes = encoder(points)
        found = ([row for row, _ in search.nearest_codes(codes.T, code, 11)[1:]] for code in codes)
        return np.mean([labels[rows] == label for rows, label in zip(found, labels, strict=True)])

    assert precision(trained) > 0.1 + precision(
        trained._replace(weight=random.normal(size=(200, 64)))
    )


@pytest.fixture(scope="module")
def small_run(trainer, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    trainer(*SMALL, f"data.root={photos}", f"output={folder}")
    return folder


@pytest.mark.parametrize("bits", ["null", 64])
def test_neighbors_finds_the_query_and_reuses_features(trainer, small_run, photos, bits):
    shutil.copytree(photos, "set")
    write(Path("set/train/red/bad.jpg"), b"")
    query = "set/train/red/3.jpg"
    command = (
        "neighbors",
        f"checkpoint={small_run}",
        "data.root=set",
        f"images={query}",
        f"code_bits={bits}",
        "data.workers=0",
    )
    (result,) = trainer(*command, "top=30", "output=near.png")
    distances = {item["path"]: item["distance"] for item in result["neighbors"]}
    assert list(distances.values()) == sorted(distances.values())
    assert (len(distances), distances[query]) == (24, pytest.approx(0, abs=1e-3))
    assert Image.open("near.png").width == 8 + 25 * 200
    with counted_images() as seen:
        assert trainer(*command, "top=30") == [result]
    assert seen == [1]  # the unreadable file is tried again
    write(Path("set/train/red/new.jpg"), tinted(2, 99))
    assert len(trainer(*command, "top=30")[0]["neighbors"]) == 25


def test_neighbors_notices_an_edit_that_keeps_the_files_size(trainer, small_run):
    # More files than a sample of them would cover.
    for number in range(600):
        write(Path(f"set/red/{number:03}.bmp"), encoded(textured(8, 8, number), "BMP"))
    query = write(Path("query.bmp"), encoded(textured(8, 8, 600), "BMP"))
    words = f"checkpoint={small_run}", "data.root=set", f"images={query}", "data.workers=0"
    trainer("neighbors", *words)
    shutil.copy(query, "set/red/001.bmp")
    nearest = trainer("neighbors", *words)[0]["neighbors"][0]
    assert (nearest["path"], nearest["distance"]) == ("set/red/001.bmp", pytest.approx(0, abs=1e-3))
