"""Which images `eval` scores, without a network."""

import shutil
from pathlib import Path

import pytest

from tests.evaluation.test_splits import bytes_of, write_set
from tests.photos import write
from trainer.config.data import DataConfig
from trainer.data.record import DataRecord
from trainer.data.selection import select_images
from trainer.data.splits import open_splits
from trainer.system.errors import UserError


class Run:
    def __init__(self, root, **options):
        opened = open_splits(DataConfig(root=root), **options)
        self.record = DataRecord.from_json(opened.record())
        self.train = sorted(bytes_of(opened.train))
        self.val = sorted(bytes_of(opened.val))

    def scored(self, root, split=None):
        return scored(root, [self.record], split)


def scored(root, records, split=None):
    index = select_images(DataConfig(root=root), ["a", "b"], records, split).index
    images = bytes_of(index)
    assert [index.classes[label].encode() for label in index.labels] == [
        image[-4:-3] for image in images
    ]
    return sorted(images)


def everything(root):
    return sorted(path.read_bytes() for path in Path(root).rglob("*.jpg"))


@pytest.mark.parametrize("count", [16, 20, 30])
def test_new_images_with_the_names_of_training_images_are_all_scored(count):
    write_set("d/train")
    write_set("d/test", count, tag="test")
    run = Run("d/train")
    assert run.scored("d/test") == run.scored("d", "test") == everything("d/test")
    assert run.scored("d/test", "test") == everything("d/test")
    assert run.scored("d") == run.scored("d/train") == run.val


def test_a_sub_folder_or_a_moved_root_gives_the_held_out_images():
    write_set("d/train")
    run = Run("d")
    Path("d").rename("moved")
    assert run.scored("moved") == run.scored("moved/train") == run.val
    assert run.scored("moved/train", "val") == run.val
    assert run.scored("moved/train", "train") == run.train


def test_a_training_split_is_scored_only_when_asked_for():
    write_set("d/train")
    write_set("d/val", 3, tag="val")
    run = Run("d")
    with pytest.raises(UserError, match="split="):
        run.scored("d/train")
    with pytest.raises(UserError, match="no test split"):
        run.scored("d/train", "test")
    with pytest.raises(UserError, match="no labelled test split"):
        run.scored("d", "test")
    assert run.scored("d/train", "train") == run.scored("d", "train") == run.train
    assert run.scored("d") == run.scored("d/val") == run.val


@pytest.mark.parametrize("folder", ["a", "A"])
def test_renamed_files_and_class_folders_keep_the_held_out_images(folder):
    write_set("d")
    run = Run("d")
    for number in range(20):  # each file takes another's name
        Path(f"d/a/{number}.jpg").rename(f"d/a/{number}.part")
    for number in range(20):
        Path(f"d/a/{number}.part").rename(f"d/a/{(number + 1) % 20}.jpg")
    Path("d/a").rename(f"d/{folder}")
    assert run.scored("d") == run.val


def test_added_photos_and_copies_change_no_score():
    write_set("d")
    run = Run("d")
    shutil.copytree("d/a", "d/a/again")
    write(Path("d/b/new.jpg"), "newb000")
    assert run.scored("d") == run.val


def test_training_images_that_were_edited_in_place_do_not_pass_for_new():
    write_set("d/train")
    run = Run("d")
    write_set("d/train", tag="edited")
    for split in (None, "val"):
        with pytest.raises(UserError, match="edited in place"):
            run.scored("d/train", split)
    assert run.scored("d/train", "test") == everything("d")


def test_part_of_the_data_gives_its_held_out_images():
    write_set("d")
    run = Run("d")
    shutil.copytree("d/b", "part/b")
    assert run.scored("part") == [image for image in run.val if image.startswith(b"b")]


@pytest.mark.parametrize("folder", ["new", "new/val"])
def test_training_images_among_new_ones_count_only_when_asked_for(folder):
    write_set("d")
    run = Run("d")
    write_set(folder, 3, tag="new")
    write(Path(folder, "a/held.jpg"), run.val[0])
    unseen = everything("new")
    write(Path(folder, "a/seen.jpg"), run.train[0])
    assert run.scored("new") == unseen
    split = "val" if "val" in folder else "test"
    asked = select_images(DataConfig(root="new"), ["a", "b"], [run.record], split)
    assert (len(asked.index), asked.copies.sum()) == (8, 1)


def test_the_runs_own_validation_split_is_scored_with_its_copies_marked():
    write_set("d/train")
    write_set("d/val", 3, tag="val")
    shutil.copy("d/train/a/1.jpg", "d/val/a/copy.jpg")
    run = Run("d")
    for root in ("d", "d/val"):
        selection = select_images(DataConfig(root=root), ["a", "b"], [run.record])
        assert len(selection.index) == 7
        assert bytes_of(selection.index.select(selection.copies)) == [b"a001"]


def test_an_ensemble_is_scored_on_what_no_member_trained_on():
    write_set("d", 100)
    runs = [Run("d", folds=4, fold=fold) for fold in range(2)]
    common = sorted(set(runs[0].val) & set(runs[1].val))
    assert scored("d", [run.record for run in runs]) == common


def test_weights_from_elsewhere_score_an_unsplit_set_but_no_training_split():
    write_set("d/train", 3)
    assert scored("d/train", [DataRecord()]) == everything("d")
    with pytest.raises(UserError, match=r"no validation split.*split=train"):
        scored("d", [DataRecord()])
    assert scored("d", [DataRecord()], "train") == everything("d")


def test_split_settles_what_cannot_be_told():
    write_set("d")
    run = Run("d")
    record = DataRecord(complete=False)
    with pytest.raises(UserError, match=r"cannot tell.*split=val.*split=test"):
        scored("d", [record])
    assert scored("d", [record], "val") == run.val
    assert scored("d", [record], "train") == run.train
    assert scored("d", [record], "test") == everything("d")


@pytest.mark.parametrize("with_val", [False, True])
def test_the_training_split_is_all_copies(with_val):
    write_set("d/train")
    if with_val:
        write_set("d/val", 3, tag="val")
    data, records = DataConfig(root="d"), [Run("d").record]
    assert select_images(data, ["a", "b"], records, "train").copies.all()
    assert not select_images(data, ["a", "b"], records, "val").copies.any()


def test_weights_that_do_not_know_their_images_pass_that_on(capsys):
    tuned = open_splits(write_set("d")).inheriting(DataRecord(complete=False))
    assert "the score is too high if" in capsys.readouterr().err
    assert scored("d", [tuned.data_record]) == sorted(bytes_of(tuned.val))
    write_set("new", tag="new")
    with pytest.raises(UserError, match="cannot tell"):
        scored("new", [tuned.data_record])
