"""The splits that a label file gives, by a column or as a list."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.sets import after_each_advice, build, counts, found, rows
from tests.data.tables import lines
from tests.photos import write
from trainer.config.data import DataConfig
from trainer.data.splits import open_splits


@pytest.fixture
def root(tmp_path):
    return build(tmp_path / "set", "train/{0..5}.jpg")


SHUFFLED = [
    f"i{n}.jpg,{'NA' if n == 3 else 'abc'[n % 3]},p{n // 3},{'test' if n > 56 else 'train'}"
    for n in range(60)
]


@settings(max_examples=8)
@given(st.permutations(SHUFFLED))
def test_the_order_of_the_rows_changes_no_split(tmp_path_factory, shuffled):
    root = tmp_path_factory.getbasetemp() / "shuffled"
    for number in range(60 * (not root.exists())):
        write(root / f"images/i{number}.jpg", str(number))

    def splits_of(lines):
        write(root / "labels.csv", rows("file,kind,patient,use", *lines))
        opened = open_splits(DataConfig(root=str(root)))
        parts = opened.train, opened.val, found(root).splits["test"]
        return [set(zip(part.names(), part.labels.tolist(), strict=True)) for part in parts]

    assert splits_of(shuffled) == splits_of(SHUFFLED)


def test_a_broken_table_beside_class_folders_does_not_lose_its_split_in_silence(tmp_path):
    text = rows("path,is_valid,note", 'a/0.jpg,0,"dark', "a/1.jpg,1,", "b/0.jpg,0,", "b/1.jpg,1,")
    build(tmp_path, "{a,b}/{0,1}.jpg", ("list.csv", text))
    assert after_each_advice(tmp_path) == ["train a=2 b=2"]


@pytest.mark.parametrize("name", ["train.csv", "trainval.csv", "labels.csv"])
@pytest.mark.parametrize(
    ("header", "marks"),
    [
        ("is_valid", "0 0 0 0 1 1"),
        ("split", "train train train train val val"),
        ("eval_set", "train train train train val val"),
        ("train_val", "train train train train val val"),
    ],
)
def test_a_column_divides_a_file_of_any_name(root, name, header, marks):
    cells = [f"{label},{mark}" for label, mark in zip("ababab", marks.split(), strict=True)]
    write(root / name, lines(f"file,label,{header}\n", "{n}.jpg,{label}", cells))
    assert counts(found(root)) == "train a=2 b=2 | val a=1 b=1"


def test_rows_that_train_csv_marks_for_validation_stay_in_its_folder(root):
    build(root, "test/{0..5}.jpg")
    write(root / "train.csv", lines("file,label,is_valid\n", "{n}.jpg,{label},{odd}", "aabbab"))
    assert found(root).splits["val"].names() == [f"train/{n}.jpg" for n in (1, 3, 5)]


@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize("place", ["picked.txt", "photos/picked.txt"])
@pytest.mark.parametrize("key", ["root", "train"])
def test_a_list_keeps_its_images_out_of_training_wherever_it_lies(tmp_path, split, place, key):
    photos = build(tmp_path / "photos", "{a,b}/{0..3}.jpg")
    listed = write(tmp_path / place, rows("a/0.jpg a", "b/0.jpg b"))
    assert counts(found(**{key: photos, split: listed})) == f"train a=3 b=3 | {split} a=1 b=1"


def test_trainval_loses_the_images_of_the_validation_list(tmp_path):
    build(
        tmp_path,
        "images/{0..5}.jpg",
        ("trainval.txt", lines("", "{n}.jpg {label}", "ababab")),
        ("val.txt", lines("", "{n}.jpg {label}", "ab")),
    )
    assert counts(found(tmp_path)) == "train a=2 b=2 | val a=1 b=1"


@pytest.mark.parametrize("mark", ["val", "test"])
def test_marked_rows_come_from_their_own_folder_only_if_their_names_repeat(tmp_path, mark):
    build(tmp_path, f"images/{{train,{mark}}}/{{0..3}}.jpg")
    for first_marked, folder in ((2, "train"), (0, mark)):
        marked = f"{{{first_marked},{first_marked + 1}}}.jpg,a,{mark}"
        text = rows("file,label,split", "0.jpg,a,train", "1.jpg,b,train", marked)
        names = found(train=write(tmp_path / "train.csv", text)).splits[mark].names()
        assert [name.split("/")[1] for name in names] == [folder] * 2


def test_marked_rows_beside_a_validation_folder_are_left_out_with_a_note(root):
    build(root, "val/{a,b}/9.jpg")
    write(root / "train.csv", lines("file,label,is_valid\n", "{n}.jpg,{label},{odd}", "aabbab"))
    dataset = found(root)
    assert counts(dataset) == "train a=2 b=1 | val a=1 b=1"
    assert "no split lists 3 images" in " ".join(dataset.notes)
