import os
import shutil
import tarfile
import time
import unicodedata

import numpy as np
import pytest

from tests.data import layouts
from tests.data.layouts import CLASSES, LAYOUTS, TRAIN, VAL, tar
from tests.photos import snapshot, tinted, write, write_classes
from tests.runs import SMALL, settings
from trainer.data import cache
from trainer.data.builtin.imagenet import WNIDS, display_name
from trainer.data.dataset import find_dataset
from trainer.data.selection import select_images
from trainer.data.splits import open_splits
from trainer.data.storage import read
from trainer.system.errors import UserError

SCORING = ["data.workers=0", *(word for word in SMALL if word.startswith("plugins="))]


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my data"


def data_at(root, *words):
    return settings(f"data.root={root}", *words).data


def training_split(root):
    return find_dataset(data_at(root)).splits["train"]


def contents(index):
    places = index.locations(np.arange(len(index)))
    return sorted(
        (index.classes[at], bytes(read(each)))
        for at, each in zip(index.labels, places, strict=True)
    )


def assert_is_the_set(root):
    splits = open_splits(data_at(root))
    assert splits.train.classes == splits.val.classes == CLASSES
    for index, samples in ((splits.train, TRAIN), (splits.val, VAL)):
        assert contents(index) == sorted((CLASSES[at], data) for _, at, data in samples)


@pytest.fixture(scope="module")
def scored_on_folders(trainer, tmp_path_factory):
    root, run = tmp_path_factory.mktemp("folders"), tmp_path_factory.mktemp("run")
    layouts.folders(root)
    trainer(*SMALL, f"data.root={root}", f"output={run}")
    return run, trainer("eval", f"checkpoint={run}", f"data.root={root}", *SCORING)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_and_its_pack_give_the_same_labels_and_score(
    layout, root, trainer, scored_on_folders
):
    run, expected = scored_on_folders
    layout(root)
    before = snapshot(root)
    assert_is_the_set(root)
    trainer("pack", f"data.root={root}", "output=pack", "data.workers=0")
    for source in (root, "pack"):
        result = trainer("eval", f"checkpoint={run}", f"data.root={source}", *SCORING)
        assert result == expected | {"loss": pytest.approx(expected["loss"], rel=1e-5)}
    assert snapshot(root) == before


def test_training_on_parquet_asks_for_a_pack(root, trainer):
    layouts.parquet(root)
    with pytest.raises(UserError, match="trainer pack"):
        trainer(*SMALL, f"data.root={root}")


@pytest.mark.parametrize("inside", ["ILSVRC", "ILSVRC/Data/CLS-LOC"])
def test_kaggles_tree_from_inside(root, inside):
    layouts.kaggle(root)
    assert_is_the_set(root / inside)


@pytest.mark.parametrize("unpacked", [False, True])
def test_ilsvrc_2010_and_its_test_split(root, unpacked):
    layouts.official_tars_of_2010(root)
    for name in ("images_val.tar", "images_test.tar", "devkit-1.0.tar.gz") if unpacked else ():
        with tarfile.open(root / f"ILSVRC2010_{name}") as archive:
            archive.extractall(root, filter="data")
        (root / f"ILSVRC2010_{name}").unlink()
    assert_is_the_set(root)
    dataset = find_dataset(data_at(root))
    assert dataset.splits["test"].labels.tolist() == [label for _, label, _ in VAL[::-1]]
    assert dataset.unused == []


def test_the_unlabelled_test_tar_of_2012_is_left_unused(root):
    layouts.official_tars(root)
    write(root / "ILSVRC2012_img_test.tar", tar([("test/ILSVRC2012_test_00000001.JPEG", b"")]))
    assert find_dataset(data_at(root)).unused == ["ILSVRC2012_img_test.tar: it was not opened"]


LABEL_FILES = [
    (layouts.kaggle, "LOC_val_solution.csv", ","),
    (layouts.caffe, "train.txt", " "),
    (layouts.caffe, "val.txt", " "),
    (layouts.tiny_imagenet, "val/val_annotations.txt", "\t"),
]
SAVED_AS = {
    "windows": lambda text, _: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text, sep: text.replace("\n", f"\n\n{sep}{sep}\n"),
    "title": lambda text, _: "Labels for my photos\n" + text,
    "semicolons": lambda text, sep: text.replace(sep, ";"),
    "tabs": lambda text, sep: text.replace(sep, "\t"),
    "quoted": lambda text, sep: "\n".join(
        sep.join(f'"{cell}"' for cell in line.split(sep)) for line in text.splitlines()
    ),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize(("layout", "name", "separator"), LABEL_FILES)
def test_label_files_as_people_save_them(root, layout, name, separator, form):
    layout(root)
    write(root / name, SAVED_AS[form]((root / name).read_text(), separator))
    assert_is_the_set(root)


def test_lists_take_spaces_in_names(root):
    for name in ("a photo, 1.jpg", "b.jpg"):
        write(root / "train" / name, b"")
    write(root / "train.txt", "a photo, 1.jpg sea lion\nb.jpg   cat\n")
    index = training_split(root)
    assert [index.classes[at] for at in index.labels] == ["sea lion", "cat"]


def test_lists_take_another_unicode_form_and_whole_numbers_with_a_point(root):
    write(root / "train" / unicodedata.normalize("NFD", "été.jpg"), b"")
    write(root / "train.csv", "été.jpg,12.0\n")
    assert training_split(root).classes == ["12"]


def cut(path, size):
    write(path, path.read_bytes()[:size])


def replace_in(path, old, new):
    write(path, path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("layout", "name", "damage"),
    [
        (layouts.official_tars, "ILSVRC2012_img_train.tar", lambda path: cut(path, 9000)),
        (
            layouts.official_tars,
            "ILSVRC2012_img_val.tar",
            lambda path: cut(path, 512 + -(-len(VAL[-1][2]) // 512) * 512),
        ),
        (layouts.official_tars, "ILSVRC2012_devkit_t12.tar.gz", lambda path: cut(path, 200)),
        (layouts.official_tars, "ILSVRC2012_devkit_t12.tar.gz", lambda path: path.unlink()),
        (layouts.kaggle, "LOC_val_solution.csv", lambda path: path.unlink()),
        (layouts.kaggle, "LOC_val_solution.csv", lambda path: replace_in(path, "00000003", "x")),
        (layouts.caffe, "val.txt", lambda path: replace_in(path, "00000003", "x")),
        (layouts.webdataset, "set-train-0001.tar", lambda path: cut(path, 3000)),
        (layouts.webdataset, "set-train-0001.tar", lambda path: write(path, tar([("a.jpg", b"")]))),
        (layouts.webdataset, "classes.txt", lambda path: replace_in(path, "", "title\n")),
        (layouts.parquet, "data/train-00000-of-00001.parquet", lambda path: cut(path, 3000)),
        (layouts.folders, "Validation/stranger/a.jpg", lambda path: write(path, b"")),
    ],
)
def test_bad_labels_and_archives_are_named(root, layout, name, damage):
    layout(root)
    damage(root / name)
    with pytest.raises(UserError, match=name):
        open_splits(data_at(root))


def test_the_real_devkit_and_a_subset(root, real_data, capsys):
    shutil.copytree(real_data / "imagenet/ILSVRC2012_devkit_t12", root / "ILSVRC2012_devkit_t12")
    for number in (1, 2, 3, 4, 5):
        write(root / f"val/ILSVRC2012_val_{number:08}.JPEG", b"")
    assert select_images(data_at(root), WNIDS).index.labels.tolist() == [65, 970, 230, 809, 516]
    assert "subset: 5 of the devkit's 50,000" in capsys.readouterr().err
    (root / "val/ILSVRC2012_val_00000002.JPEG").unlink()
    assert select_images(data_at(root), WNIDS).index.labels.tolist() == [65, 230, 809, 516]


def test_exactly_1000_integers_are_the_sorted_wnids(root, capsys):
    samples = (((f"{n}.jpg", b""), (f"{n}.cls", b"%d" % n)) for n in range(1000))
    write(root / "train-0.tar", tar(each for pair in samples for each in pair))
    write(root / "val-0.tar", tar([("a.jpg", b""), ("a.cls", b"278")]))
    splits = open_splits(data_at(root))
    assert splits.train.labels.tolist() == list(range(1000))
    assert display_name(splits.val.classes[splits.val.labels[0]]) == "kit fox (n02119789)"
    assert "1000 sorted wnids" in capsys.readouterr().err


def test_classes_are_matched_by_name(root):
    names = [str(number) for number in range(12)] + ["été"]
    write_classes(root / "train", names, 1)
    write_classes(root / "VALID", ["10", "2", unicodedata.normalize("NFD", "Été")], 1)
    (root / "VALID/3").mkdir()
    splits = open_splits(data_at(root))
    assert [splits.train.classes[at] for at in splits.val.labels] == ["10", "2", "été"]


def test_hidden_and_stray_files_change_nothing(root):
    layouts.folders(root)
    for name in (
        ".ipynb_checkpoints/x.jpg",
        "__MACOSX/x.jpg",
        ".DS_Store",
        "._a.jpg",
        "notes.txt",
        "README",
    ):
        write(root / "train" / name, b"x")
        write(root / "train" / CLASSES[0] / name, b"x")
    (root / "train" / CLASSES[0] / "loop").symlink_to(root / "train")
    (root / "train/empty").mkdir()
    write(root / "train.tar", b"what train/ came out of")
    assert_is_the_set(root)


def test_a_class_may_be_called_train(root):
    write_classes(root / "vehicles", ["car", "train"], 2)
    assert open_splits(data_at(root / "vehicles")).train.classes == ["car", "train"]


def test_links_and_files_without_an_extension_count(root, photos):
    write(root / "train/mine/photo", tinted(0, 0))
    (root / "train/linked").symlink_to(photos / "train/red")
    assert np.bincount(training_split(root).labels).tolist() == [8, 1]


@pytest.mark.parametrize(
    "change",
    [
        lambda base: write(base / "train" / CLASSES[0] / "new.jpg", b""),
        lambda base: next((base / "train" / CLASSES[1]).iterdir()).unlink(),
        lambda base: (base / "train" / CLASSES[0] / f"{TRAIN[0][0]}.JPEG").rename(
            base / "train" / CLASSES[1] / "moved.jpg"
        ),
        lambda base: replace_in(base.parents[2] / "LOC_val_solution.csv", CLASSES[2], CLASSES[0]),
        lambda base: write(base / "test" / CLASSES[0] / "new.jpg", b""),
        lambda base: write(base.parents[2] / "val.txt", f"{VAL[0][0]} {CLASSES[1]}"),
    ],
)
def test_the_index_is_cached_until_the_data_changes(root, change, monkeypatch):
    def seen():
        return [contents(index) for index in find_dataset(data_at(root)).splits.values()]

    monkeypatch.setattr(cache, "SETTLE_NANOSECONDS", 20_000_000)
    layouts.kaggle(root)
    time.sleep(0.05)
    before = seen()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", None)
        assert seen() == before
    change(root / "ILSVRC/Data/CLS-LOC")
    assert seen() != before


def test_imagenette_appears_only_when_its_download_succeeds(tmp_path, monkeypatch):
    def download(parent, size, download):
        write_classes(parent / "imagenette2-320/train", CLASSES, 1)
        if attempts.pop():
            raise RuntimeError("File not found or corrupted.")

    attempts, data = [False, True], settings("data=imagenette", f"data.root={tmp_path}").data
    monkeypatch.setattr("torchvision.datasets.Imagenette", download)
    with pytest.raises(UserError, match="corrupted"):
        find_dataset(data)
    assert [len(find_dataset(data).splits["train"]) for _ in range(2)] == [3, 3]
    assert attempts == []
