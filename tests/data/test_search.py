"""Roots as people publish them: each is read right, or refused with advice that works."""

import io
import json
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.sets import after_each_advice, build, counts, found, photo, rows
from tests.photos import snapshot, write
from trainer.config.data import DataConfig
from trainer.data.codecs.decode import Unreadable
from trainer.data.dataset import data_folders, describe, find_dataset
from trainer.data.layouts.tree import Tree
from trainer.data.storage import read
from trainer.system.errors import UserError

AB = "train a=3 b=3"
AB_VAL = "train a=3 b=3 | val a=1 b=1"
AB_TEST = "train a=3 b=3 | test a=1 b=1"
AB_ALL = "train a=3 b=3 | val a=1 b=1 | test a=1 b=1"
TRAIN = "train/{a,b}/{0..2}.jpg"
VAL = "val/{a,b}/0.jpg"

# Name -> the files, what is in them, and the start of each entry that must be left unused.
READ_RIGHT = {
    "suffixes": (["training_set/{a,b}/{0..2}.jpg", "test_set/{a,b}/0.jpg", "single_prediction/x.jpg"], AB_TEST, ["single_prediction/"]),
    "capitals": (["Training/{a,b}/{0..2}.jpg", "Testing/{a,b}/0.jpg"], AB_TEST, []),
    "run together": (["TrainSet/{a,b}/{0..2}.jpg", "valdata/{a,b}/0.jpg", "test2017/{a,b}/0.jpg"], AB_ALL, []),
    "evaluation is the test": (["training/{a,b}/{0..2}.jpg", "{validation,evaluation}/{a,b}/0.jpg"], AB_ALL, []),
    "doubled": (["seg_train/seg_train/{a,b}/{0..2}.jpg", "seg_test/seg_test/{a,b}/0.jpg", "seg_pred/seg_pred/{0..3}.jpg"], AB_TEST, ["seg_pred/"]),
    "wrapped twice": ([f"archive/set/{TRAIN}", f"archive/set/{VAL}"], AB_VAL, []),
    "a wrapper with split words": ([f"train_val/{TRAIN}", f"train_val/{VAL}"], AB_VAL, []),
    "a copy inside": ([TRAIN, VAL, f"xray/{TRAIN}", f"xray/{VAL}"], AB_VAL, ["xray/"]),
    "unlabelled test": ([TRAIN, "test/{0..3}.jpg"], AB, ["test/"]),
    "unlabelled test in a folder": ([TRAIN, VAL, "test/unknown/{0..3}.jpg"], AB_VAL, ["test/"]),
    "one class in val": ([TRAIN, "val/b/{x,y}/0.jpg"], "train a=3 b=3 | val b=2", []),
    "the plain name wins": ([TRAIN, VAL, "train_aug/{a,b}/{0..5}.jpg"], AB_VAL, ["train_aug/"]),
    "a stray folder": ([TRAIN, "new photos/{0..9}.jpg"], AB, ["new photos/"]),
    "splits in classes": (["{a,b}/train/{0..2}.jpg", "{a,b}/test/0.jpg"], AB_TEST, []),
    "classes beside their test": (["{a,b}/{0..2}.jpg", "test/{a,b}/0.jpg"], AB_TEST, []),
    "valid and invalid": (["{valid,invalid}/{0..1}.jpg"], "train invalid=2 valid=2", []),
    "test and control": (["{test,control}/{0..1}.jpg"], "train control=2 test=2", []),
    "train and test are classes": (["{car,boat,train,test}/0.jpg"], "train boat=1 car=1 test=1 train=1", []),
    "split words in classes": (["{bullet_train,test_tube,cup,pen}/images/0.jpg"], "train bullet_train=1 cup=1 pen=1 test_tube=1", []),
    "a class train in splits": (["{train,val}/{car,train}/0.jpg"], "train car=1 train=1 | val car=1 train=1", []),
    "valid and invalid in splits": (["{train,test}/{valid,invalid}/0.jpg"], "train invalid=1 valid=1 | test invalid=1 valid=1", []),
    "initials": (["a/{abbey,arch}/0.jpg", "b/bakery/shop/0.jpg"], "train abbey=1 arch=1 bakery/shop=1", []),
    "initials in a split": (["train/{a/abbey,b/beach}/0.jpg", "val/{abbey,beach}/1.jpg"], "train abbey=1 beach=1 | val abbey=1 beach=1", []),
    "letters": (["{A,a,b}/0.jpg"], "train A=1 a=1 b=1", []),
    "spellings": (["Daisy/0.jpg", "daisy/{1,2}.jpg", "daisy /3.jpg", "rose/0.jpg"], "train daisy=4 rose=1", []),
    "spellings across splits": ([TRAIN, "val/{A ,b}/0.jpg"], AB_VAL, []),
    "batches in classes": (["{a,b}/{2019,2020-06,batch_3}/0.jpg"], AB, []),
    "subfolders in one class": (["a/{x,y,z}/0.jpg", "b/{0..2}.jpg"], AB, []),
    "subfolders under a split": (["train/{a,b}/{x,y,z}/0.jpg"], AB, []),
    "repository": (["Dataset/{a,b}/{0..2}.jpg", "Examples/{a,b}.jpg", ("README.md", "x")], AB, ["Examples/"]),
    "repository with a named set": (["leaves/{a,b}/{0..2}.jpg", "images/logo.png", "docs/img/x.png"], AB, ["docs/", "images/"]),
    "classes in a repository": (["{a,b}/{0..2}.jpg", "assets/{x,y}.png", ("README.md", "x")], AB, ["assets/"]),
    "data under src": (["doc/images/x.jpg", "src/pkg/data/{a,b}/{0..2}.jpg", ("src/pkg/x.py", "")], AB, ["doc/"]),
    "a class called docs": (["{docs,memes,selfies}/{0..1}.jpg"], "train docs=2 memes=2 selfies=2", []),
    "unlabelled beside classes": (["{a,b,unlabeled}/{0..2}.jpg"], AB, ["unlabeled/"]),
    "masks by extension": (["{a,b}/{0..2}.jpg", "mask:{a,b}/{0..2}.png"], AB, []),
    "masks by suffix": (["{a,b}/x ({0..2}).png", "mask:{a,b}/x ({0..2})_mask.png", "mask:a/x (0)_mask_1.png"], AB, []),
    "masks by prefix": (["{a,b}/img_{0..2}.png", "mask:{a,b}/mask_{0..2}.png"], AB, []),
    "masks in folders": (["{a,b}/images/{0..2}.png", "mask:{a,b}/masks/{0..2}.png"], AB, []),
    "masks in a tree of their own": (["images/{a,b}/{0..2}.jpg", "mask:masks/{a,b}/{0..2}.png"], AB, ["masks/"]),
    "photos that share a name": (["{a,b}/{0.jpg,0.png,1.jpg}"], AB, []),
    "photos of masks": (["{mask,no_mask}/{0,0_mask}.jpg"], "train mask=2 no_mask=2", []),
    "ids in train.csv": (
        ["train_images/{a,b}{0..2}.png", "test_images/t{0..1}.png", ("train.csv", rows("id_code,diagnosis", "a{0..2},a", "b{0..2},b")), ("test.csv", rows("id_code", "t{0..1}")), ("sample_submission.csv", rows("id_code,diagnosis", "t{0..1},a"))],
        AB, ["test.csv", "test_images/"],
    ),
    "splits numbered alike": (["{train,test}/{1..6}.png", ("trainLabels.csv", rows("id,label", "{1..3},a", "{4..6},b"))], AB, ["test/"]),
    "labels.csv numbered alike": (["{test,train}/{1..6}.png", ("labels.csv", rows("id,breed", "{1..3},a", "{4..6},b"))], AB, ["test/"]),
    "labels.csv for two folders": (["train/{1..6}.png", "test/{7,8}.png", ("labels.csv", rows("id,kind", "{1..3},a", "{4..6},b", "7,a", "8,b"))], AB_TEST, []),
    "a test table without the label": (
        ["jpeg/train/x{1..6}.jpg", "jpeg/test/y{1..4}.jpg", ("train.csv", rows("image_name,sex,target", "x{1..3},f,a", "x{4..6},m,b")), ("test.csv", rows("image_name,sex", "y{1,2},f", "y{3,4},m"))],
        AB, ["jpeg/test/", "test.csv"],
    ),
    "a split column": (["img/{1..10}.jpg", ("data.csv", rows("file,class,split", "{1..3}.jpg,a,train", "{4..6}.jpg,b,train", "7.jpg,a,valid", "8.jpg,b,valid", "9.jpg,a,test", "10.jpg,b,test"))], AB_ALL, []),
    "is_valid": (["{a,b}/{0..3}.jpg", ("list.csv", rows("path,is_valid", "{a,b}/{0..2}.jpg,False", "{a,b}/3.jpg,True"))], AB_VAL, []),
    "images in parts": (["set_images_part_1/i{1,2,4}.jpg", "set_images_part_2/i{3,5,6}.jpg", ("set_metadata.csv", rows("lesion_id,image_id,dx,sex", "l1,i{1..3},a,f", "l2,i{4,5},b,f", "l3,i6,b,m"))], AB, []),
    "one-hot in each split": (
        ["train/{1..7}.jpg", "{valid,test}/{1,2}.jpg", ("train/_classes.csv", rows("filename, Unlabeled, a, b", "{1..3}.jpg, 0, 1, 0", "{4..6}.jpg, 0, 0, 1", "7.jpg, 1, 0, 0")), *((f"{split}/_classes.csv", "filename, a, b\n1.jpg, 1, 0\n2.jpg, 0, 1\n") for split in ("valid", "test"))],
        AB_ALL, [],
    ),
    "metadata.jsonl": (["data/train/{0..5}.png", ("data/train/metadata.jsonl", "\n".join(json.dumps({"file_name": f"{n}.png", "text": f"no. {n}", "label": "ab"[n % 2]}) for n in range(6)))], AB, []),
    "lists of paths": (["images/{a,b}/{0..3}.jpg", ("meta/train.txt", rows("{a,b}/{0..2}")), ("meta/test.txt", rows("{a,b}/3")), ("meta/labels.txt", "A\nB\n")], AB_TEST, ["meta/labels.txt"]),
    "only a validation list": (["{a,b}/{0..3}.jpg", ("val.txt", rows("{a,b}/3.jpg"))], AB_VAL, []),
    "a validation list within train": (["train/{a,b}/{0..3}.jpg", ("val.txt", "a/3.jpg a\nb/3.jpg b\n")], AB_VAL, []),
    "ids in lists and labels apart": (["images/i{1..8}.jpg", ("labels.csv", rows("id,label", "i{1,2,3,7},a", "i{4,5,6,8},b")), ("splits/train.txt", rows("i{1..6}")), ("splits/test.txt", rows("i{7,8}"))], AB_TEST, []),
    "birds": (
        ["set/images/{a,b}/{0..3}.jpg", ("set/images.txt", "".join(f"{n + 1} {'ab'[n // 4]}/{n % 4}.jpg\n" for n in range(8))), ("set/train_test_split.txt", rows("{1,2,3,5,6,7} 1", "{4,8} 0")), ("set/image_class_labels.txt", rows("{1..4} 1", "{5..8} 2"))],
        AB_TEST, [],
    ),
    "pets": (
        ["images/{a,b,c}_{1..2}.jpg", "mask:annotations/trimaps/{a,b,c}_{1..2}.png", ("annotations/trainval.txt", "a_1 1 1 1\nb_1 2 1 2\nc_1 3 2 1\na_2 1 1 1\n"), ("annotations/test.txt", "b_2 2 1 2\nc_2 3 2 1\n"), ("annotations/list.txt", "#Image CLASS-ID SPECIES BREED ID\na_1 1 1 1\n")],
        "train a=2 b=1 c=1 | test b=1 c=1", ["annotations/list.txt", "annotations/trimaps/"],
    ),
    "numbers in meta": ([TRAIN, "val/{x,y}.jpg", ("meta/train.txt", rows("a/{0..2}.jpg 1", "b/{0..2}.jpg 0")), ("meta/val.txt", "x.jpg 0\ny.jpg 0\n")], "train a=3 b=3 | val b=2", []),
    "paths from another machine": (["train/{a,b}/{0..2}.jpg", ("train.csv", rows("path,label", r"C:\data\train\a\{0..2}.jpg,a", "/kaggle/input/set/train/b/{0..2}.jpg,b"))], AB, []),
    "names that need their class": (["train/{a,b}/{0..2}.jpg", ("train.csv", rows("subject,classname,img", "p1,a,{0..2}.jpg", "p2,b,{0..2}.jpg"))], AB, []),
    "a table that agrees": ([TRAIN, VAL, ("noisy.csv", rows("path,noisy_0,noisy_9", "train/a/{0..2}.jpg,a,b", "train/b/0.jpg,b,b", "train/b/{1,2}.jpg,b,a"))], AB_VAL, ["noisy.csv"]),
    "credits": ([TRAIN, VAL, ("authors.csv", rows("file,author", "train/{a,b}/0.jpg,Ann", "train/{a,b}/1.jpg,Bo"))], AB_VAL, ["authors.csv"]),
    "a zip left beside": (["{a,b}/{0..2}.jpg", ("photos.zip", "not opened")], AB, ["photos.zip"]),
    "a broken test table": ([TRAIN, "test/{0,1}.jpg", ("test.csv", "file,label\n0.jpg,a\n1.jpg,b\n2.jpg,a\n")], AB, ["the test split"]),
}  # fmt: skip

# Name -> the files, and what comes of each piece of advice.
TWO_READINGS = {
    "a class train with subfolders": (["car/{van,taxi}/0.jpg", "boat/{tug,yacht}/0.jpg", "train/{steam,tram}/0.jpg"], ["train boat=2 car=2 train=2", "train steam=1 tram=1"]),
    "only train has subfolders": (["{car,boat}/{0,1}.jpg", "train/{steam,tram}/0.jpg"], ["train boat=2 car=2 train=2", "train steam=1 tram=1"]),
    "valid with subfolders": (["{valid,invalid}/{x,y}/0.jpg"], ["train invalid=2 valid=2", "train x=1 y=1 | val x=1 y=1", "train x=1 y=1 | val x=1 y=1"]),
    "splits without labels": (["{train,test}/{0..2}.jpg"], ["train test=3 train=3"]),
    "two sets": (["raw_set/{a,b}/0.jpg", "augmented/{a,b}/{0..1}.jpg"], ["train augmented=4 raw_set=2", AB, "train a=2 b=2", "train a=1 b=1"]),
    "groups of classes": (["fruit/{fig,plum}/0.jpg", "nuts/{pecan,cashew}/0.jpg"], ["train fruit=2 nuts=2", "train cashew=1 fig=1 pecan=1 plum=1", "train fig=1 plum=1", "train cashew=1 pecan=1"]),
    "two split sets": (["{x,y}/" + TRAIN, "{x,y}/" + VAL], ["train x=8 y=8", AB_VAL, AB_VAL]),
    "a wrapper and a stray": (["flowers/{a,b}/{0..2}.jpg", "misc/0.jpg"], ["train flowers=6 misc=1", AB]),
    "two training folders": (["train_x/{a,b}/{0..2}.jpg", "train_y/{a,b}/0.jpg", VAL], [AB_VAL, "train a=1 b=1 | val a=1 b=1"]),
    "folds": (
        ["images/{0..3}.jpg", ("labels/train_subset0.csv", "0.jpg,a\n1.jpg,b\n"), ("labels/val_subset0.csv", "2.jpg,a\n"), ("labels/train_subset1.csv", "2.jpg,a\n3.jpg,b\n"), ("labels/val_subset1.csv", "1.jpg,b\n")],
        ["train a=1 b=1 | val a=1", "train a=1 b=1 | val b=1"],
    ),
    "unlabelled validation": ([TRAIN, "val/{0..2}.jpg"], [AB]),
    "a table against the folders": (["{north,south}/{0..2}.jpg", ("labels.csv", rows("file,kind", "north/{0,1}.jpg,a", "south/0.jpg,a", "north/2.jpg,b", "south/{1,2}.jpg,b"))], [AB, "train north=3 south=3"]),
    "a table against the splits": (
        [TRAIN, VAL, ("labels.csv", rows("file,label", "train/{a,b}/{0,1}.jpg,x", "train/{a,b}/2.jpg,y", "val/{a,b}/0.jpg,y"))],
        ["train x=4 y=2 | val y=2", AB_VAL],
    ),
    "two label columns": (
        ["doc/x.jpg", "src/data/images/c{0..3}.png", ("src/data/labels.csv", "images/c0.png  1.0  mono\nimages/c1.png  0.5  mono\nimages/c2.png  1.0  poly\nimages/c3.png  0.5  poly\n")],
        ["train 0.5=2 1=2", "train mono=2 poly=2"],
    ),
    "several marks in a row": (["{0..3}.jpg", ("labels.csv", "file,has hat,smiles\n0.jpg,1,1\n1.jpg,1,0\n2.jpg,0,1\n3.jpg,1,0\n")], ["train 0=1 1=3", "train 0=2 1=2"]),
    "two image columns": (["{l,r}{0..3}.jpg", ("train.csv", "left,right,label\nl0.jpg,r0.jpg,a\nl1.jpg,r1.jpg,b\n")], ["train a=1 b=1"] * 2),
    "two label files": (["img/{0..3}.jpg", ("colour.csv", rows("{0..2}.jpg,red", "3.jpg,tan")), ("shape.csv", rows("{0,1}.jpg,a", "{2,3}.jpg,b"))], ["train red=3 tan=1", "train a=2 b=2"]),
    "images and something else": (["images/{0..3}.jpg", "thumbs/{0..3}.jpg", ("labels.xlsx", "")], ["train images=4 thumbs=4"]),
}  # fmt: skip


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
def test_a_root_is_read_right(root, name):
    files, expected, unused = READ_RIGHT[name]
    before = snapshot(build(root, *files))
    dataset = found(root)
    assert counts(dataset) == expected
    assert [item.partition(":")[0] for item in dataset.unused] == unused
    assert snapshot(root) == before


@pytest.mark.parametrize("name", READ_RIGHT)
def test_wrapping_or_zipping_a_root_changes_nothing(root, name):
    files, expected, _ = READ_RIGHT[name]
    build(root / "download", *files)
    assert counts(found(root)) == expected
    archive = zipped(root, root.parent / "zips" / "set.zip")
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


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["{0..3}.jpg"], "no labels for the images"),
        (["images/{0..3}.jpg", ("labels.xlsx", "")], "labels.xlsx: to use it, save it as CSV"),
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
    st.lists(st.sampled_from(["car", "train", "test", "valid", "docs", "7"]), min_size=2, unique=True),
    st.sampled_from(["train", "Training", "train_set", "my-train-images"]),
    st.sampled_from(["test", "Testing", "seg_test", "TestData"]),
    st.lists(st.sampled_from(["data", "archive (1)", "v2"]), max_size=2),
)  # fmt: skip
def test_classes_under_splits_may_have_any_name(tmp_path_factory, classes, train, test, wrappers):
    root = tmp_path_factory.mktemp("set")
    build(root.joinpath(*wrappers), *(f"{{{train},{test}}}/{name}/0.jpg" for name in classes))
    splits = found(root).splits
    assert {split: index.classes for split, index in splits.items()} == {
        "train": sorted(classes),
        "test": sorted(classes),
    }


def test_links_that_loop_are_not_followed(root):
    build(root, "{a,b}/{0..2}.jpg")
    (root / "here").symlink_to(".")
    (root / "itself").symlink_to("itself")
    (root / "a/itself").symlink_to("itself")
    (root / "a/up").symlink_to("..")
    assert counts(found(root)) == AB


def test_the_opening_lines_name_the_test_split_and_what_is_unused(root):
    build(root, TRAIN, "mask:train/a/0.png", "Testing/{a,b}/0.jpg", "pred/0.jpg")
    dataset = find_dataset(DataConfig(root=str(root)), ("train", "val"))
    text = "\n".join(describe(dataset))
    assert dataset.available == ("train", "test")
    assert "split=test" in text
    assert "unused: pred/" in text
    assert "left out 1 mask" in text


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
    assert counts(found(train=root / "mine", val=other / "flat.csv")) == "train a=1 b=1 | val a=1 b=1"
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


def test_a_zip_trains_and_packs_as_its_folder_does(photos, tmp_path, trainer, finished_run):
    archive = zipped(photos, tmp_path / "zips" / "photos.zip")
    trainer("pack", f"data.root={archive}", "output=pack", "data.workers=0")
    scores = [
        trainer("eval", f"checkpoint={finished_run}", f"data.root={source}", "data.workers=0")
        for source in (photos, archive, "pack")
    ]
    assert len({(score["images"], score["loss"]) for score in scores}) == 1


def test_heic_photos_count_or_ask_for_their_extra(root, monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    build(root, "{a,b}/{0..1}.jpg")
    for number, name in enumerate(("a/IMG_1.HEIC", "b/IMG_2.heif")):
        pixels = bytes([number, 90, 200]) * 256
        pillow_heif.from_bytes("RGB", (16, 16), pixels).save(file := io.BytesIO())
        write(root / name, file.getvalue())
    assert counts(found(root)) == AB
    monkeypatch.setattr("trainer.data.layouts.cache.heic_available", lambda: False)
    with pytest.raises(UserError, match=r"IMG_1\.HEIC.*\[heic\]"):
        found(root)
    shutil.rmtree(root / "a")
    with pytest.raises(UserError, match=r"IMG_2\.heif"):
        found(root)
