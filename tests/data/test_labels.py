"""Labels as people type them: spellings, missing ones, and other tasks' labels."""

import pytest

from tests.data.sets import after_each_advice, build, counts, found
from tests.data.tables import lines, table_of
from tests.photos import write
from trainer.config.data import DataConfig
from trainer.data.dataset import find_dataset
from trainer.system.errors import UserError


@pytest.fixture
def root(tmp_path):
    return build(tmp_path / "set", "train/{0..5}.jpg")


@pytest.mark.parametrize(
    ("labels", "exact", "tidy"),
    [
        ("-1 0 1", "-1=6 0=6 1=6", "0=6 1=6"),
        ("EU NA SA", "EU=6 NA=6 SA=6", "EU=6 SA=6"),
        ("AA Aa WT", "AA=6 Aa=6 WT=6", "Aa=12 WT=6"),
    ],
)
def test_a_spelling_or_na_of_a_classs_size_is_asked_about(tmp_path, labels, exact, tidy):
    table_of(tmp_path, "label", labels.split() * 6)
    assert after_each_advice(tmp_path) == [f"train {exact}", f"train {tidy}"]
    scored = find_dataset(DataConfig(root=str(tmp_path)), known=labels.split())
    assert counts(scored) == f"train {exact}"


@pytest.mark.parametrize(
    ("labels", "word"),
    [
        ([f"{1 + n / 7:.2f}" for n in range(12)], "regression"),
        ([f'"{n},5"' for n in range(12)], "regression"),
        ([f"{n * n * 170}" for n in range(30)], "regression"),
        (["mould", "spots", "mould spots"] * 2, "multi-label"),
        (["a|b", "b|c", "c"] * 2, "multi-label"),
        (["0 5", "5", "0", "1 2 3 4 5"], "multi-label"),
        (["\"['a', 'b']\"", "['a']"] * 2, "multi-label"),
    ],
)
def test_another_tasks_labels_are_refused_by_name(tmp_path, labels, word):
    with pytest.raises(UserError, match=rf"{word}.*images/i\d+\.jpg has .*data\.labels=exact"):
        found(table_of(tmp_path, "label", labels))
    assert len(found(tmp_path, labels="exact").splits["train"].classes) == len(set(labels))


@pytest.mark.parametrize(
    "labels",
    [["hot dog", "dog", "sea lion", "lion"], ["0", "0.5", "1"], ["red fig", "red nut", "tan fig"]],
)
def test_names_with_spaces_and_a_few_grades_are_classes(tmp_path, labels):
    assert found(table_of(tmp_path, "label", labels * 3)).splits["train"].classes == sorted(labels)


def test_rows_that_repeat_an_image_are_multi_label(root):
    write(root / "train.csv", "file,label\n0.jpg,a\n1.jpg,b\n0.jpg,b\n")
    with pytest.raises(UserError, match=r"line 4 .*multi-label.*data\.labels=exact"):
        found(root)
    assert found(root, labels="exact").splits["train"].classes == ["a|b", "b"]


def test_missing_labels_are_left_out_and_counted(root):
    write(root / "train.csv", lines("", "{n}.jpg,{label}", ["None", "NA", "#N/A", "-1", "", "0"]))
    assert counts(found(root, labels="exact")) == "train #N/A=1 -1=1 0=1 NA=1 None=1"
    dataset = found(root, labels="tidy")
    assert counts(dataset) == "train 0=1 None=1"
    assert "left out 4 images" in dataset.notes[0]
    write(root / "train.csv", lines("", "{n}.jpg,{label}", [-1, 1] * 3))
    assert counts(found(root)) == "train -1=3 1=3"


def test_spellings_are_merged(root):
    labels = ["Daisy", "daisy", '"daisy "', "wild  rose", "Wild Rose", "Wild Rose"]
    write(root / "train.csv", lines("", "{n}.jpg,{label}", labels))
    assert counts(found(root)) == "train Wild Rose=3 daisy=3"


def test_strays_among_large_classes_are_tidied_and_counted(tmp_path):
    dataset = found(table_of(tmp_path, "label", ["ash", "elm"] * 20 + ["NA", "Ash"] * 3))
    assert counts(dataset) == "train ash=23 elm=20"
    assert "left out 3 images" in dataset.notes[0]


def test_plus_and_minus_are_two_classes(root):
    write(root / "train.csv", lines("file,label\n", "{n}.jpg,{label}", "+-+-++"))
    assert counts(found(root)) == "train +=4 -=2"
