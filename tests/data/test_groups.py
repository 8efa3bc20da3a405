"""Related images stay on one side of a split, and copies that were saved again are found."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.data.sets import photo
from tests.photos import encoded, textured, write
from trainer.config.data import DataConfig
from trainer.data import duplicates, strata
from trainer.data.index import Entry, Index
from trainer.data.selection import select_images
from trainer.data.splits import open_splits
from trainer.system.errors import UserError

SUBJECTS, VIEWS = 40, 3


def picture(seed):
    return textured(64, 64, seed)


def altered(subject, view):
    pixels = picture(subject)
    return encoded([pixels, pixels[:, ::-1], np.rot90(pixels)][view].copy(), quality=60 + 10 * view)


def write_views(name_of, draw=lambda subject, view: photo(f"{subject} {view}")):
    """Each file's name holds its subject as `-N-`. The labels are arbitrary."""
    rows = ["file,grade,patient_id"]
    for subject in range(SUBJECTS):
        for view in range(VIEWS):
            name = name_of("ab"[subject % 2], f"-{subject}-", view)
            write(Path("set", name), draw(subject, view))
            rows.append(f"{name},{'ab'[subject % 2]},P{subject}")
    return "\n".join(rows)


def near_duplicates():
    write_views(lambda label, subject, view: f"{label}/{view}{subject}.jpg", altered)


def roboflow():
    write_views(lambda label, subject, view: f"{label}/x{subject}_jpg.rf.{view:032x}.jpg")


def clips():
    write_views(lambda label, subject, view: f"{label}/frames/v{subject}/{view}.jpg")


def patients():
    write(
        Path("set/labels.csv"), write_views(lambda _, subject, view: f"images/{view}{subject}.jpg")
    )


def patients_in_class_folders():
    table = write_views(lambda label, subject, view: f"train/{label}/{view}{subject}.jpg")
    write(Path("set/info.csv"), re.sub(",(grade|a|b),", ",", table))


def subjects_of(index):
    return {name.split("-")[1] for name in index.names()}


@pytest.mark.parametrize(
    "make", [near_duplicates, roboflow, clips, patients, patients_in_class_folders]
)
def test_no_subject_lies_on_two_sides(make, capsys):
    make()
    data = DataConfig(root="set")
    opened = open_splits(data)
    assert subjects_of(opened.train).isdisjoint(subjects_of(opened.val))
    assert len(opened.val) == 12
    assert f"120 images in {SUBJECTS} groups" in capsys.readouterr().err
    for fold in range(2):
        opened = open_splits(data, 4, fold)
        parts = [subjects_of(index) for index in (opened.train, opened.val, opened.left_out)]
        assert (sum(map(len, parts)), len(parts[2])) == (SUBJECTS, SUBJECTS / 4)
    ungrouped = open_splits(replace(data, group="none"))
    assert subjects_of(ungrouped.train) & subjects_of(ungrouped.val)


def test_a_pack_keeps_the_patients_for_its_folds(trainer):
    patients()
    trainer("pack", "data.root=set", "output=pack", "data.workers=0")
    opened = open_splits(DataConfig(root="pack"), 3, 0)
    parts = [subjects_of(index) for index in (opened.train, opened.val, opened.left_out)]
    assert sum(map(len, parts)) == SUBJECTS


@pytest.mark.parametrize("setting", ["folder", "video"])
def test_a_few_subfolders_or_values_group_only_when_asked_to(setting, capsys):
    rows = ["file,label,video"]
    for number in range(48):
        label, kind = "ab"[number % 2], number % 8
        name = f"{label}/k-{kind}-/{number}.jpg" if setting == "folder" else f"{number}-{kind}-.jpg"
        write(Path("set", name), str(number))
        rows += [f"{name},{label},{kind}"]
    if setting == "video":
        write(Path("set/labels.csv"), "\n".join(rows))
    assert len(open_splits(DataConfig(root="set")).val) == 4
    assert f"data.group={setting}" in capsys.readouterr().err
    opened = open_splits(DataConfig(root="set", group=setting))
    assert len(opened.val) == 12
    assert subjects_of(opened.train).isdisjoint(subjects_of(opened.val))


def test_images_that_all_look_alike_do_not_chain_into_one_group():
    for number in range(120):
        pixels = 0.85 * picture(0) + 0.15 * picture(number + 1)
        write(Path("set", "ab"[number % 2], f"{number}.jpg"), encoded(pixels.astype(np.uint8)))
    for number in range(0, 120, 3):
        shutil.copy(path := Path("set", "ab"[number % 2], f"{number}.jpg"), "original.jpg")
        Image.open("original.jpg").save(path.with_suffix(".x.png"))
    opened = open_splits(DataConfig(root="set"))
    assert len(opened.val) == pytest.approx(16, abs=2)
    sides = [{name.split(".")[0] for name in part.names()} for part in (opened.train, opened.val)]
    assert sides[0].isdisjoint(sides[1])


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 15)), min_size=1), st.floats(0.01, 0.99)
)
def test_holding_out_and_folds_part_no_group_and_empty_no_class(images, share):
    entries = (Entry(f"{row}.jpg", str(label)) for row, (label, _) in enumerate(images))
    index = Index.build(Path(), "files", entries)
    groups = np.array([group for _, group in images])
    chosen = strata.held_out(index, share, groups)
    assert set(groups[chosen]).isdisjoint(groups[~chosen])
    assert set(index.labels[~chosen]) == set(index.labels)
    count = min(3, len(set(groups)))
    folds = strata.folds(index, count, 0, groups)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert set(folds) == set(range(count))


@pytest.fixture
def own_split():
    """Validation images that are named for what was done to a training image."""
    for number in range(6):
        write(Path(f"set/train/{'ab'[number % 2]}/{number}.png"), encoded(picture(number), "PNG"))
    changes = {
        "a/copy saved": picture(0),
        "b/copy resized": np.asarray(Image.fromarray(picture(1)).resize((150, 120))),
        "a/copy mirrored": picture(2)[:, ::-1],
        "b/copy under another label": picture(4),
        "a/mirrored under another label": picture(3)[:, ::-1],
        "b/recoloured": (0.6 * picture(5)).astype(np.uint8),
        "b/new": picture(9),
    }
    for name, pixels in changes.items():
        write(Path(f"set/val/{name}.jpg"), encoded(pixels.copy(), quality=80))
    return DataConfig(root="set")


def assert_copies(index, copies):
    assert copies.tolist() == ["copy" in name for name in index.names()]
    assert copies.sum() == 4


@pytest.mark.parametrize("compared_all", [1000, 4])
def test_a_training_image_that_was_saved_again_is_a_copy(own_split, compared_all, monkeypatch):
    monkeypatch.setattr(duplicates, "COMPARED_ALL", compared_all)
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    opened = open_splits(own_split)
    assert_copies(opened.val, opened.val_copies)


def test_a_pack_remembers_them(own_split, trainer, monkeypatch):
    trainer("pack", "data.root=set", "output=pack", "data.workers=0")
    monkeypatch.setattr(duplicates, "SEARCH_LIMIT", 1)
    opened = open_splits(DataConfig(root="pack"))
    assert_copies(opened.val, opened.val_copies)


def test_eval_finds_them_while_the_training_images_are_at_hand(own_split, capsys):
    Path("set/val").rename("new")
    record = open_splits(replace(own_split, holdout=0.01)).data_record
    record = replace(record, trained=np.union1d(record.trained, record.validated))
    new = DataConfig(root="new")
    asked = select_images(new, ["a", "b"], [record], "test")
    assert_copies(asked.index, asked.copies)
    assert len(select_images(new, ["a", "b"], [record]).index) == 3
    with pytest.raises(UserError, match="trained on all"):
        select_images(replace(new, exclude=["[!c]*.jpg"]), ["a", "b"], [record])
    shutil.rmtree("set")
    assert len(select_images(new, ["a", "b"], [record]).index) == 7
    assert "compared bytes only" in capsys.readouterr().err


def test_inspect_counts_both_kinds_and_draws_them(own_split, trainer):
    result = trainer("inspect", "data.root=set", "output=sheet.png")
    assert (result["copies"], result["near_duplicates"]) == (4, 6)
    assert result["splits"]["val"]["copies_of_training_images"] == 4
    assert result["conflicting_labels"] == 1
    assert result["description"]["val"]["paths"] == ["val"]
    trainer("inspect", "data.root=set/train", "output=plain.png")
    assert Image.open("sheet.png").height > 4 * Image.open("plain.png").height


def test_real_photos_keep_their_share_and_their_turned_copies(real_data):
    shutil.copytree(real_data / "flowers/val", "set")
    for path in sorted(Path("set").rglob("*.jpg"))[::5]:
        Image.open(path).rotate(90, expand=True).save(path.with_suffix(".turned.jpg"), quality=50)
    opened = open_splits(DataConfig(root="set"))
    sides = [{name.split(".")[0] for name in part.names()} for part in (opened.train, opened.val)]
    assert sides[0].isdisjoint(sides[1])
    assert len(opened.val) == pytest.approx(60, abs=3)
