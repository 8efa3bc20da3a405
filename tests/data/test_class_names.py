"""The names that integer labels and wnids stand for."""

import pytest

from tests.data.sets import build, counts, found
from tests.data.tables import labelled, lines
from tests.photos import write
from trainer.config.data import DataConfig
from trainer.data.builtin.imagenet import WNIDS
from trainer.data.classes import matched
from trainer.data.dataset import find_dataset


@pytest.fixture
def root(tmp_path):
    return build(tmp_path / "set", "train/{0..5}.jpg")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("names.txt", "roses\ndaisy\ntulips\n"),
        ("names.txt", "tulips,2\nroses,0\ndaisy,1\n"),
        ("names.txt", 'name;id\n"tulips";"2"\n"roses";"0"\n"daisy";"1"\n'),
        ("names.txt", "Flowers\nid,name\n2,tulips\n0,roses\n1,daisy\n"),
        ("names.txt", "tulips 2\nroses 0\ndaisy 1\n"),
        ("names.json", '{"2": "tulips",\n "0": "roses", "1": "daisy"}'),
        ("names.json", '{"tulips": 2, "roses": 0, "daisy": 1}'),
    ],
)
def test_names_files(root, tmp_path, name, text):
    write(root / "train.csv", lines("", "{n}.jpg,{label}", [0, 1, 2, 2, 2, 1]))
    dataset = found(root, names=write(tmp_path / name, text))
    assert counts(dataset) == "train daisy=2 roses=1 tulips=3"


def test_names_that_end_in_numbers_and_labels_that_count_from_1(root):
    write(root / "train.csv", lines("", "{n}.jpg,{label}", [1, 2] * 3))
    write(root / "classes.txt", "grade 2\ngrade 1\n")
    assert labelled(found(root))[:2] == ["grade 2", "grade 1"]


def test_some_numbered_folders_take_their_names_from_a_longer_list(tmp_path):
    root = build(tmp_path / "v2", "{3,133,998}/0.jpeg")
    index = found(root, names=write(tmp_path / "wnids.txt", "\n".join(WNIDS))).splits["train"]
    assert sorted(matched(index, WNIDS, "it").labels) == [3, 133, 998]


def test_folders_are_matched_by_the_wnid_in_their_names(tmp_path):
    index = found(build(tmp_path, "{n02085620-Chihuahua,n02110958_pug}/0.jpg")).splits["train"]
    assert index.classes == ["n02085620-Chihuahua", "n02110958_pug"]
    assert matched(index, WNIDS, "it").labels.tolist() == [151, 254]


@pytest.mark.parametrize("labels", [[1, 2, 3], [1, 2], [2, 3]])
def test_a_split_that_is_scored_alone_counts_from_1_as_the_training_split_does(root, labels):
    build(root, "val/{0..2}.jpg", ("classes.txt", "ant\nbee\ncat\n"))
    write(root / "train.csv", lines("", "{n}.jpg,{label}", [1, 2, 3] * 2))
    write(root / "val.csv", lines("", "{n}.jpg,{label}", labels))
    alone = find_dataset(DataConfig(root=str(root)), ("val",))
    assert labelled(alone, "val") == [["ant", "bee", "cat"][label - 1] for label in labels]
