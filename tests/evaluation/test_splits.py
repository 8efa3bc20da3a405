"""Holding out, folds and copies, without a network."""

import json
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from tests.photos import write
from trainer.config.data import DataConfig
from trainer.data import contents, splits, strata
from trainer.data.dataset import find_dataset
from trainer.data.index import Entry, Index
from trainer.data.record import DataRecord
from trainer.data.splits import open_for_packing, open_splits
from trainer.system.errors import UserError


def write_set(root, count=20, classes=("a", "b"), tag=""):
    """Nothing here decodes an image, so any distinct bytes serve."""
    for name in classes:
        for number in range(count):
            write(Path(root, name, f"{number}.jpg"), f"{tag}{name}{number:03}")
    return DataConfig(root=str(root))


def bytes_of(index):
    return [Path(index.path(row)).read_bytes() for row in range(len(index))]


def saved(opened):
    return DataRecord.from_json(json.loads(json.dumps(opened.record())))


@pytest.mark.parametrize("duplicate", [shutil.copy, os.link, os.symlink])
@pytest.mark.parametrize("folder", ["a", "b"])
def test_copies_and_links_stay_on_one_side_whatever_their_labels(duplicate, folder):
    data = write_set("set")
    before = set(bytes_of(open_splits(data).val))
    for path in list(Path("set/a").iterdir()):
        duplicate(path.resolve(), f"set/{folder}/{path.stem} (1).jpg")
    assert set(bytes_of(open_splits(data).val)) == before
    for fold in range(3):
        opened = open_splits(data, 3, fold)
        parts = [bytes_of(index) for index in (opened.train, opened.val, opened.left_out)]
        assert sum(map(len, parts)) == 60
        assert sum(len(set(part)) for part in parts) == 40


def test_repeated_rows_stay_in_one_fold():
    write_set("set/images", 6)
    rows = [f"images/{name}/{number}.jpg,{name}\n" for name in "ab" for number in range(6)]
    write(Path("set/train.csv"), "".join(rows * 2))
    for fold in range(3):
        opened = open_splits(DataConfig(root="set"), 3, fold)
        assert not set(opened.left_out.names()) & {*opened.train.names(), *opened.val.names()}


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1), st.floats(0.01, 0.99)
)
def test_holding_out_parts_no_copies_and_empties_no_class(images, share):
    entries = (Entry(f"{row}.jpg", str(label)) for row, (label, _) in enumerate(images))
    index = Index.build(Path(), "files", entries)
    hashes = np.array([content for _, content in images], np.uint64)
    chosen = strata.held_out(replace(index, hashes=hashes), share)
    assert set(hashes[chosen]) & set(hashes[~chosen]) <= {contents.UNKNOWN}
    assert set(index.labels[~chosen]) == set(index.labels)


def test_validation_copies_of_training_images_are_marked_and_announced(capsys):
    write_set("set/train")
    write_set("set/val", 2, tag="val")
    shutil.copy("set/train/b/7.jpg", "set/val/a/other.jpg")
    opened = open_splits(DataConfig(root="set"))
    assert np.array(opened.val.names())[opened.val_copies].tolist() == ["val/a/other.jpg"]
    assert "1 of 5 validation images are also training images" in capsys.readouterr().err


def test_a_label_file_that_repeats_training_rows_gives_a_training_score(capsys):
    write_set("set/images", 3)
    rows = [f"images/{name}/{number}.jpg,{name}\n" for name in "ab" for number in range(3)]
    write(Path("set/train.csv"), "".join(rows))
    write(Path("set/val.csv"), "".join(rows[::2]))
    assert open_splits(DataConfig(root="set")).val_copies.tolist() == [True] * 3
    assert "training score" in capsys.readouterr().err


def test_the_opening_lines_name_the_smallest_and_largest_class(capsys):
    write_set("set/train", 9, ["oak"])
    write_set("set/train", 5, ["ash"])
    write_set("set/train", 2, ["elm"])
    write_set("set/val", 1, ["oak"], tag="val")
    open_splits(DataConfig(root="set"))
    assert "ash, elm, oak; smallest elm (2 images), largest oak (9)" in capsys.readouterr().err


def test_a_large_set_is_searched_for_copies_only_when_it_is_packed(monkeypatch, capsys):
    data = write_set("set")
    shutil.copytree("set/a", "set/a/again")
    monkeypatch.setattr(splits, "HASHED_AT_START", 10)
    assert not len(open_splits(data).data_record.trained)
    assert "are not looked for above 10 files" in capsys.readouterr().err
    packed = open_for_packing(data)
    assert len(packed["val"]) == 6
    assert not set(bytes_of(packed["val"])) & set(bytes_of(packed["train"]))


def test_a_run_resumes_after_its_files_are_touched_moved_or_renamed():
    first = open_splits(write_set("set"))
    expected = bytes_of(first.train), bytes_of(first.val)
    state = saved(first)
    shutil.copytree("set", "moved", copy_function=shutil.copy)
    for path in list(Path("moved").rglob("*.jpg")):
        path.rename(path.with_name(f"x{path.name}"))
    again = open_splits(DataConfig(root="moved"), resumed=state)
    assert (bytes_of(again.train), bytes_of(again.val)) == expected


@pytest.mark.parametrize(
    "change",
    [
        lambda: write(Path("set/a/3.jpg"), "same"),
        lambda: write(Path("set/a/new.jpg"), "new"),
        lambda: Path("set/b/3.jpg").unlink(),
        lambda: Path("set/b").rename("set/c"),
    ],
)
def test_a_run_does_not_resume_on_changed_data(change):
    data = write_set("set")
    state = saved(open_splits(data))
    change()
    with pytest.raises(UserError, match="the data has changed"):
        open_splits(data, resumed=state)


def test_a_run_resumes_by_its_stored_reading_and_rows_whatever_is_guessed_now():
    data = write_set("set")
    first = open_splits(data)
    state = saved(first)
    write(Path("set/labels.xlsx"), "")
    with pytest.raises(UserError, match="label file that was not read"):
        open_splits(data)
    again = open_splits(replace(data, holdout=0.5), resumed=state)
    assert again.val.names() == first.val.names()
    with pytest.raises(UserError, match="the data has changed"):
        open_splits(replace(data, exclude=["a/1.jpg"]), resumed=state)


def test_images_that_the_starting_weights_saw_choose_no_checkpoint_also_after_a_resume():
    first = open_splits(write_set("set"))
    wider = DataConfig(root="set", holdout=0.5)
    tuned = open_splits(wider).inheriting(first.data_record)
    seen = [image in bytes_of(first.train) for image in bytes_of(tuned.val)]
    assert 0 < sum(seen) < len(seen)
    assert tuned.val_copies.tolist() == seen
    assert open_splits(wider, resumed=saved(tuned)).val_copies.tolist() == seen


def test_cached_contents_notice_an_edit_that_keeps_the_size_and_the_date(monkeypatch):
    monkeypatch.setattr(contents, "SETTLE_NANOSECONDS", 0)
    index = find_dataset(write_set("set", 300)).splits["train"]
    before = contents.content_fingerprint(index)
    with monkeypatch.context() as patch:
        patch.setattr(contents, "read", None)
        assert contents.content_fingerprint(index) == before
    path = Path("set/b/123.jpg")
    os.utime(path, (1, 1))
    assert contents.content_fingerprint(index) == before
    time.sleep(0.02)  # a tick of the file system's clock
    path.write_text("edit")
    os.utime(path, (1, 1))
    assert contents.content_fingerprint(index) != before
    expected = [xxhash.xxh3_64_intdigest(image) for image in bytes_of(index)]
    assert contents.contents_of(index).tolist() == expected


def test_an_exported_record_keeps_the_sets_and_shows_no_name():
    record = open_splits(write_set("private")).data_record
    text = json.dumps(record.for_export().as_json())
    again = DataRecord.from_json(json.loads(text))
    assert (again.trained.tolist(), len(again.validated)) == (record.trained.tolist(), 4)
    assert "private" in json.dumps(record.as_json())
    assert "private" not in text
