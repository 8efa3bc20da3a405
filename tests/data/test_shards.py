"""Parquet columns and WebDataset fields."""

import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from tests.data.layouts import tar
from tests.data.sets import after_each_advice, counts, found, photo
from tests.data.tables import labelled
from tests.photos import write
from trainer.data.storage import read


def write_parquet(path, columns, features=None):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), path)


IMAGES = [photo(f"{n}.png") for n in range(3)]


CELLS = [{"bytes": data, "path": None} for data in IMAGES]


CLASS_LABEL = {"_type": "ClassLabel", "names": ["ash", "elm"]}


@pytest.mark.parametrize(
    ("columns", "features"),
    [
        ({"img": CELLS, "label": [1, 0, 1]}, {"label": CLASS_LABEL}),
        (
            {"image_file_path": list("xyz"), "image": CELLS, "labels": [1, 0, 1]},
            {"labels": CLASS_LABEL},
        ),
        (
            {"row": [0, 1, 2], "tree": [1, 0, 1], "mask": CELLS[::-1], "scan": CELLS},
            {"tree": CLASS_LABEL},
        ),
        ({"jpeg": IMAGES, "width": [12] * 3, "kind": ["elm", "ash", "elm"]}, None),
    ],
)
def test_parquet_columns_are_told_by_their_types(tmp_path, columns, features):
    write_parquet(tmp_path / "plain_text/train-00000-of-00001.parquet", columns, features)
    dataset = found(tmp_path)
    assert labelled(dataset) == ["elm", "ash", "elm"]
    assert list(map(read, dataset.splits["train"].locations(np.arange(3)))) == IMAGES


def test_parquet_with_two_labels_and_an_unlabelled_test_split(tmp_path):
    features = {"fine": CLASS_LABEL, "coarse": {"_type": "ClassLabel", "names": ["tree"]}}
    for split, fine, coarse in (("train", [0, 1, -1], [0] * 3), ("test", [-1] * 3, [-1] * 3)):
        columns = {"img": CELLS, "fine": fine, "coarse": coarse}
        write_parquet(tmp_path / f"data/{split}-0.parquet", columns, features)
    assert after_each_advice(tmp_path) == ["train ash=1 elm=1", "train tree=3"]
    assert found(tmp_path, label_column="fine").available == ("train",)


def test_each_parquet_shard_names_its_own_classes(tmp_path):
    for shard, names in (("train-0", "ab"), ("train-1", "cb"), ("val-0", "ba")):
        features = {"label": {"_type": "ClassLabel", "names": list(names)}}
        write_parquet(tmp_path / f"{shard}.parquet", {"img": CELLS, "label": [0, 0, 1]}, features)
    assert counts(found(tmp_path)) == "train a=2 b=2 c=2 | val a=1 b=2"


def test_a_column_divides_shards_that_name_no_split(tmp_path):
    columns = {"img": CELLS, "kind": list("aba"), "split": ["train", "train", "val"]}
    write_parquet(tmp_path / "all.parquet", columns)
    assert counts(found(tmp_path)) == "train a=1 b=1 | val a=1"


@pytest.mark.parametrize(
    "members",
    [
        [
            ("a.input.jpg", b"A"),
            ("a.output.cls", b"0"),
            ("b.input.jpg", b"B"),
            ("b.output.cls", b"1"),
        ],
        [("a.jpg", b"A"), ("a.png", b"mask"), ("a.cls", b"0"), ("b.cls", b"1"), ("b.jpg", b"B")],
        [("x.jpg", b"A"), ("x.cls", b"0"), ("x.jpg", b"B"), ("x.cls", b"1")],
        [("v1.0/a.jpg", b"A"), ("v1.0/b.jpg", b"B"), ("v1.0/a.cls", b"0"), ("v1.0/b.cls", b"1")],
        [("x.1.jpg", b"A"), ("x.1.cls", b"0"), ("x.2.jpg", b"B"), ("x.2.cls", b"1")],
        [
            ("a.png", b"A"),
            ("a.meta.json", b'{"label": 0}'),
            ("b.png", b"B"),
            ("b.json", b'{"class": 1}'),
        ],
    ],
)
@pytest.mark.parametrize("shard", ["train-0.tar", "shards/000000.tar"])
def test_webdataset_samples_are_grouped_by_key(tmp_path, members, shard):
    write(tmp_path / shard, tar(members))
    index = found(tmp_path).splits["train"]
    assert list(map(read, index.locations(np.arange(len(index))))) == [b"A", b"B"]
    assert index.labels.tolist() == [0, 1]


def test_webdataset_with_two_images_in_a_sample(tmp_path):
    write(
        tmp_path / "train.tar", tar([("a.left.jpg", b"L"), ("a.right.jpg", b"R"), ("a.cls", b"0")])
    )
    assert after_each_advice(tmp_path) == ["train 0=1"] * 2
    index = found(tmp_path, image_column="right").splits["train"]
    assert read(index.locations(np.arange(1))[0]) == b"R"


def test_a_shard_may_be_given_as_a_split(tmp_path):
    write_parquet(tmp_path / "mine.parquet", {"img": CELLS, "kind": list("aba")})
    assert counts(found(train=tmp_path / "mine.parquet")) == "train a=2 b=1"
