"""Roots as people publish them: each is read right, or refused with advice that works."""

import io
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from torchvision.datasets import Flowers102, StanfordCars

from tests.data.ambiguous_roots import TWO_READINGS
from tests.data.roots import AB, AB_ALL, AB_VAL, READ_RIGHT, TRAIN
from tests.data.sets import after_each_advice, build, counts, found, photo, rows
from tests.photos import snapshot, write
from tests.runs import SMALL
from trainer.config.data import DataConfig
from trainer.data.codecs.decode import Unreadable
from trainer.data.dataset import data_folders, describe, find_dataset
from trainer.data.readers.tree import Tree
from trainer.data.storage import read
from trainer.system.errors import UserError


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my data"


def zipped(folder, archive, method=zipfile.ZIP_DEFLATED):
    archive.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(archive, "w", method) as file:
        for path in sorted(folder.rglob("*")):
            file.write(path, path.relative_to(folder))
    return archive


@pytest.mark.parametrize("name", READ_RIGHT)
def test_a_root_is_read_right_also_when_it_is_wrapped_or_zipped(root, name):
    files, expected, unused = READ_RIGHT[name]
    before = snapshot(build(root, *files))
    dataset = found(root)
    assert counts(dataset) == expected
    assert [item.partition(":")[0] for item in dataset.unused] == unused
    assert snapshot(root) == before
    wrapper = root.with_name("wrapper")
    wrapper.mkdir()
    root.rename(wrapper / "download")
    assert counts(found(wrapper)) == expected
    archive = zipped(wrapper, root.parent / "zips" / "set.zip")
    assert counts(found(archive)) == counts(found(archive.parent)) == expected


@pytest.mark.parametrize("name", TWO_READINGS)
def test_each_piece_of_advice_selects_its_reading(root, name):
    files, expected = TWO_READINGS[name]
    assert after_each_advice(build(root, *files)) == expected
    assert after_each_advice(zipped(root, root.parent / "set.zip")) == expected


def test_advice_works_as_typed_on_the_command_line(root, trainer):
    build(root, *TWO_READINGS["groups of classes"][0])
    with pytest.raises(UserError, match=r"data\.label_column=2"):
        trainer("inspect", f"data.root={root}")
    result = trainer("inspect", f"data.root={root}", f"data.train={root}", "data.label_column=2")
    assert result["classes"] == ["cashew", "fig", "pecan", "plum"]
    build(Path("other"), *TWO_READINGS["repository with a named set"][0])
    with pytest.raises(UserError) as question:
        trainer("inspect", "data.root=other")
    words = shlex.split(re.search(r"pass (.+?) \(", str(question.value))[1])
    assert trainer("inspect", "data.root=other", *words)["classes"] == ["a", "b"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["{0..3}.jpg"], "no labels for the images"),
        (["images/{0..3}.jpg", ("labels.xlsx", "")], "labels.xlsx: to use it, save it as CSV"),
        (["set/jpg/{0..3}.jpg", ("set/imagelabels.mat", "")], "imagelabels.mat: to use its labels"),
        ([("photos.tar.gz", "")], "photos.tar.gz: to use it, unpack it"),
        ([("photos.zip", "cut short")], "photos.zip is truncated or damaged"),
        (["train/{0..3}.jpg", ("train.csv", "file,label\nx.jpg,a\n")], "train.csv: it names no"),
        (["train/{0..3}.jpg", ("train.csv", b"0.jpg,\xe9t\xe9\n")], "train.csv is not UTF-8"),
    ],
)
def test_a_root_without_a_reading_says_what_is_missing(root, files, message):
    with pytest.raises(UserError, match=message):
        found(build(root, *files))


@settings(max_examples=25)
@given(
    st.lists(
        st.sampled_from(["car", "train", "test", "valid", "docs", "7"]), min_size=2, unique=True
    ),
    st.sampled_from(["train", "Training", "train_set", "my-train-images"]),
    st.sampled_from(["test", "Testing", "seg_test", "TestData"]),
    st.lists(st.sampled_from(["data", "archive (1)", "v2"]), max_size=2),
)
def test_classes_under_splits_may_have_any_name(tmp_path_factory, classes, train, test, wrappers):
    root = tmp_path_factory.mktemp("set")
    build(root.joinpath(*wrappers), *(f"{{{train},{test}}}/{name}/0.jpg" for name in classes))
    splits = found(root).splits
    assert {split: index.classes for split, index in splits.items()} == {
        "train": sorted(classes),
        "test": sorted(classes),
    }


ORDINARY = [
    "cat",
    "Dog",
    "ALL",
    "raw",
    "code",
    "files",
    "demo",
    "media",
    "static",
    "extra",
    "source",
    "mask",
    "meta",
    "7",
    "07",
    "-1",
    "NA",
    "é",
]
SHORT_LIST = ["docs", "examples", "masks", "images", "results"]


@settings(max_examples=40)
@given(
    st.dictionaries(
        st.sampled_from([*ORDINARY, *SHORT_LIST, "Cat"]) | st.text("abXY_ 2", min_size=1),
        st.integers(2, 30),
        min_size=2,
        max_size=5,
    ),
    st.booleans(),
    st.booleans(),
)
def test_no_name_or_size_loses_or_merges_a_class(tmp_path_factory, sizes, has_readme, in_table):
    root = tmp_path_factory.mktemp("set")
    # The spaces round a cell are no part of it.
    sizes = {name.strip() or "x" if in_table else name: size for name, size in sizes.items()}
    labels = [name for name, size in sizes.items() for _ in range(size)]
    for number, label in enumerate(labels):
        write(root / ("photos" if in_table else label) / f"i{number}.jpg", b"")
    if in_table:
        lines = (f"i{number}.jpg,{label}\n" for number, label in enumerate(labels))
        write(root / "labels.csv", "file,label\n" + "".join(lines))
    if has_readme:
        write(root / "README.md", "Some photos.")
    whole = " ".join(["train", *(f"{name}={size}" for name, size in sorted(sizes.items()))])
    keys = {name.lower().replace(" ", "") for name in sizes}
    tags = {tag for name in sizes for tag in name.split()}
    if in_table and (len(keys) < len(sizes) or keys & {"na", "-1"} or tags != set(sizes)):
        assert counts(found(root, labels="exact")) == whole
    elif not in_table and (len(keys) < len(sizes) or keys & set(SHORT_LIST)):
        try:
            assert counts(found(root)) == whole
        except UserError:
            assert whole in after_each_advice(root)
    else:
        assert counts(found(root)) == whole


@pytest.mark.parametrize(
    ("exclude", "expected"),
    [
        ("c", "train a=3 b=3"),
        ("{root}/c/", "train a=3 b=3"),
        ("[c,a/0.jpg]", "train a=2 b=3"),
        ("[*/1.jpg,2.*]", "train a=1 b=1 c=1"),
    ],
)
@pytest.mark.parametrize("form", ["folders", "table", "zip"])
def test_excluded_images_are_left_out_and_counted(root, exclude, expected, form):
    build(root, "{a,b,c}/{0..2}.jpg")
    if form == "table":
        write(root / "train.csv", rows(*(f"{name}/{{0..2}}.jpg,{name}" for name in "abc")))
    if form == "zip":
        root = zipped(root, root.parent / "set.zip")
    dataset = found(root, exclude=exclude.replace("{root}", str(root)))
    assert counts(dataset) == expected
    assert f"leaves out {9 - len(dataset.splits['train'])} images" in " ".join(dataset.notes)


def test_a_half_finished_unzip_is_not_taken_for_the_set(root, tmp_path):
    zipped(build(tmp_path / "all", "photos/{a,b}/{0..2}.jpg"), root / "photos.zip")
    build(root, "photos/a/{0..2}.jpg", "photos/b/0.jpg")
    assert after_each_advice(root) == [AB, "train a=3 b=1"]
    assert counts(found(build(root, "photos/b/{1,2}.jpg"))) == AB


def test_a_zip_may_hold_utf8_names_without_saying_so(root):
    archive = zipped(build(root, "{cafXX,tea}/0.jpg"), root.parent / "set.zip")
    archive.write_bytes(archive.read_bytes().replace(b"cafXX", "café".encode()))
    assert counts(found(archive)) == "train café=1 tea=1"
    (root / "cafXX").rename(root / "café")
    archive.rename(root / "set.zip")
    assert counts(found(root)) == "train café=1 tea=1"


def test_a_zip_member_over_the_limit_is_refused_by_its_stated_size(root):
    archive = zipped(build(root, "{a,b}/0.jpg"), root.parent / "set.zip")
    data = bytearray(archive.read_bytes())
    entry = data.index(b"a/0.jpg", data.index(b"PK\x01\x02")) - 46
    data[entry + 24 : entry + 28] = (3 << 29).to_bytes(4, "little")
    archive.write_bytes(data)
    with pytest.raises(Unreadable, match="larger than the limit"):
        read(found(archive).splits["train"].locations(np.arange(1))[0])


def test_classes_with_only_subfolders_say_how_to_take_those(root):
    build(root, "cat/{manx,rex}/0.jpg", "dog/{lab,pug}/0.jpg")
    assert "data.label_column=2" in "\n".join(describe(found(root)))
    assert counts(found(root, train=root, label_column=2)) == "train lab=1 manx=1 pug=1 rex=1"


@pytest.mark.parametrize(
    ("extra", "whole"),
    [("test/0.jpg", "test=1"), ("pred/0.jpg", "pred=1"), ("copy/{a,b}/0.jpg", "copy=2")],
)
def test_a_folder_that_is_set_aside_is_counted_and_can_be_a_class(root, extra, whole):
    [line] = found(build(root, "{a,b}/{0..2}.jpg", extra)).unused
    assert re.search(rf"/: \d images?; .*data.train={root} makes it a class", line)
    assert counts(found(root, train=root)) == f"{AB} {whole}"


def test_several_folders_that_are_named_for_one_split_are_classes(root):
    build(root, "{control,placebo,test_1,test_2}/0.jpg")
    assert counts(found(root)) == "train control=1 placebo=1 test_1=1 test_2=1"


def test_a_predator_is_no_folder_of_predictions(root):
    build(root, "{predator,prey}/0.jpg", "train/{steam,tram}/0.jpg")
    assert after_each_advice(root)[0] == "train predator=1 prey=1 train=2"


def test_the_parts_of_a_split_say_how_to_make_them_classes(root):
    build(root, "train/part_{1,2}/{top,side}/0.jpg")
    assert "data.label_column=1" in " ".join(found(root).notes)
    assert counts(found(root, train=root / "train", label_column=1)) == "train part_1=2 part_2=2"


def labelled(dataset):
    return {
        split: [
            (Path(name).name, index.classes[label])
            for name, label in zip(index.names(), index.labels, strict=True)
        ]
        for split, index in dataset.splits.items()
    }


def test_flowers_are_labelled_as_torchvision_labels_them(root, monkeypatch):
    folder = build(root / "flowers-102", "jpg/image_0000{1..8}.jpg")
    savemat(folder / "imagelabels.mat", {"labels": np.array([2, 1, 3, 3, 1, 2, 2, 1], np.uint8)})
    savemat(folder / "setid.mat", {"trnid": [6, 2, 4], "valid": [1, 5], "tstid": [3, 7, 8]})
    monkeypatch.setattr(Flowers102, "_check_integrity", lambda self: True)
    ours = labelled(found(root))
    for split in ("train", "val", "test"):
        theirs = Flowers102(root, split, loader=lambda path: path.name)
        assert ours[split] == [(name, str(label + 1)) for name, label in theirs]
    (folder / "jpg/image_00002.jpg").unlink()
    with pytest.raises(UserError, match=r"lists image_00002\.jpg"):
        found(root)
    write(folder / "setid.mat", "cut short")
    with pytest.raises(UserError, match=r"setid\.mat; download it again"):
        found(root)


def test_cars_are_labelled_as_torchvision_labels_them(root):
    folder = build(root / "stanford_cars", "cars_{train,test}/0000{1..3}.jpg", ("devkit/x", ""))
    savemat(folder / "devkit/cars_meta.mat", {"class_names": np.array(["Ram C/V", "Audi"], object)})
    files = {"devkit/cars_train_annos": (2, 1, 2), "cars_test_annos_withlabels": (1, 1, 2)}
    for name, labels in files.items():
        table = [(7, label, f"{at:05}.jpg") for at, label in enumerate(labels, 1)]
        fields = [("bbox_x1", object), ("class", object), ("fname", object)]
        savemat(folder / f"{name}.mat", {"annotations": np.array(table, fields)})
    ours = labelled(found(root))
    for split in ("train", "test"):
        theirs = StanfordCars(root, split, loader=lambda path: Path(path).name)
        assert ours[split] == [(name, theirs.classes[label]) for name, label in theirs]


def test_links_that_loop_are_not_followed(root):
    build(root, "{a,b}/{0..2}.jpg")
    (root / "here").symlink_to(".")
    (root / "itself").symlink_to("itself")
    (root / "a/itself").symlink_to("itself")
    (root / "a/up").symlink_to("..")
    assert counts(found(root)) == AB


def test_the_opening_lines_name_the_test_split_and_what_is_unused(root):
    build(root, TRAIN, "Testing/{a,b}/0.jpg", "pred/0.jpg")
    dataset = find_dataset(DataConfig(root=str(root)), ("train", "val"))
    text = "\n".join(describe(dataset))
    assert dataset.available == ("train", "test")
    assert "split=test" in text
    assert "unused: pred/: 1 image" in text


def test_scoring_does_not_list_the_training_images(root, monkeypatch):
    build(root, "train/c{0..19}/0.jpg", "val/c{0..19}/1.jpg")
    listed = []
    original = Tree._list
    monkeypatch.setattr(Tree, "_list", lambda tree, at: listed.append(at) or original(tree, at))
    assert list(find_dataset(DataConfig(root=str(root)), ["val"]).splits) == ["val"]
    assert sum(folder.startswith("train/") for folder in listed) <= 3


def test_given_splits_may_lie_anywhere(root, tmp_path):
    build(root, "{a,b}/{0..2}.jpg", "mine/{a,b}/0.jpg")
    other = build(tmp_path / "other", "flat/{x,y}.jpg", ("flat.csv", "x.jpg,a\ny.jpg,b\n"))
    assert counts(found(root, val=root / "mine")) == AB_VAL
    assert counts(found(root, val=root / "mine", test=other / "flat")) == AB_ALL
    assert (
        counts(found(train=root / "mine", val=other / "flat.csv")) == "train a=1 b=1 | val a=1 b=1"
    )
    assert counts(found(test=root / "mine")) == "test a=1 b=1"
    data = DataConfig(train=str(root / "mine"), val=str(other / "flat.csv"))
    assert set(data_folders(data)) == {root / "mine", other / "flat.csv", other / "flat"}


def test_a_label_file_outside_the_root_names_images_in_it(root, tmp_path):
    build(root, "{north,south}/{0..2}.jpg")
    table = write(tmp_path / "mine.csv", rows("north/{0..2}.jpg,a", "south/{0..2}.jpg,b"))
    assert counts(found(root, train=table)) == AB


def test_a_given_folder_is_just_that_folder(root):
    build(root, "{train,val,docs}/{x,y}/0.jpg", ("train.csv", "train/x/0.jpg,a\n"))
    assert counts(found(root, train=root)) == "train docs=2 train=2 val=2"
    assert counts(found(root, train=root / "docs")) == "train x=1 y=1 | val x=1 y=1"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"val": "nowhere"}, "data.val=nowhere does not exist"),
        ({"val": "my data/train/a"}, "has no class folders"),
        ({"label_column": "kind"}, "has no label file"),
        ({"group": "patient"}, "has no label file"),
        ({"exclude": "trian/a"}, "data.exclude=trian/a does not exist"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(root, settings, message):
    with pytest.raises(UserError, match=message):
        found(build(root, TRAIN), **settings)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zipped_images_are_read_in_place_and_checked(root, method):
    archive = zipped(build(root, "{a,b}/{0..2}.bmp"), root.parent / "set.zip", method)
    index = found(archive).splits["train"]
    places = index.locations(np.arange(6))
    assert [read(place) for place in places] == [photo(name[8:]) for name in index.names()]
    with archive.open("r+b") as file:
        file.seek(places[0].offset + 100)
        file.write(b"damage")
    with pytest.raises(Unreadable, match="damaged"):
        read(places[0])


def test_a_zip_for_each_split_beside_the_labels(root, tmp_path):
    zipped(build(tmp_path / "x", "train/{1..6}.jpg"), root / "train.zip")
    zipped(build(tmp_path / "y", "test/{1..6}.jpg"), root / "test.zip")
    write(root / "train.csv", rows("id,has_cactus", "{1..3}.jpg,a", "{4..6}.jpg,b"))
    assert counts(found(root)) == AB


def test_a_zip_trains_and_packs_as_its_folder_does(photos, tmp_path, trainer):
    archive = zipped(photos, tmp_path / "zips" / "photos.zip")
    trainer(*SMALL, f"data.root={archive}", "output=run")
    trainer("pack", f"data.root={archive}", "output=pack", "data.workers=0")
    words = [word for word in SMALL if word.startswith("plugins=")]
    scores = [
        trainer("eval", "checkpoint=run", f"data.root={source}", "data.workers=0", *words)
        for source in (photos, archive, "pack")
    ]
    assert len({(score["images"], score["loss"]) for score in scores}) == 1


def test_heic_photos_count_or_ask_for_their_extra(root, monkeypatch, trainer):
    pillow_heif = pytest.importorskip("pillow_heif")
    build(root, "{a,b}/{0..1}.jpg")
    for number, name in enumerate(("a/IMG_1.HEIC", "b/IMG_2.heif")):
        pixels = bytes([number, 90, 200]) * 256
        pillow_heif.from_bytes("RGB", (16, 16), pixels).save(file := io.BytesIO())
        write(root / name, file.getvalue())
    assert counts(found(root)) == AB
    monkeypatch.setattr("trainer.data.cache.heic_available", lambda: False)
    with pytest.raises(UserError, match=r"IMG_1\.HEIC.*\[heic\]"):
        found(root)
    with pytest.raises(UserError, match=r"\[heic\]"):
        trainer(*SMALL, f"data.root={root}", "output=run")
    assert not Path("run").exists()
    shutil.rmtree(root / "a")
    with pytest.raises(UserError, match=r"IMG_2\.heif"):
        found(root)
