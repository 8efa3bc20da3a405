"""What the released versions found in a root and stored of it, against what is found now."""

import json
from pathlib import Path

import pytest

from tests.data.layouts import LAYOUTS
from tests.data.roots import READ_RIGHT
from tests.data.sets import build, rows
from tests.photos import snapshot
from tests.released import Released
from trainer.config.data import DataConfig
from trainer.data.dataset import find_dataset
from trainer.data.splits import open_splits
from trainer.migrate.data import SavedData, resumable_record, upgraded_record
from trainer.system.errors import UserError

SOUND = {
    "plain": ["{b,a,10,9}/{0..2}.jpg", "a/more/0.png", ("a/notes.txt", ""), "cover.jpg"],
    "vehicles": ["{car,train}/{0..2}.jpg"],
    "subfolders in every class": ["cat/{manx,rex}/0.jpg", "dog/{lab,pug}/more/0.jpg"],
    "batches in every class": ["{cat,dog}/batch_{1,2}/0.jpg"],
    "one class": ["cat/{0..2}.jpg"],
    "wnids and names": ["{n02085620-Chihuahua,n02110958-pug}/0.jpg"],
    "numbered folders": ["{train,valid}/{0,1}/0.jpg", ("classes.txt", "x\ny\n")],
    "a list out of order": [
        "images/{cat,dog}_{0,1}.jpg",
        ("train.txt", rows("dog_{1,0}.jpg 1", "cat_{0,1}.jpg 0")),
        ("val_list.txt", "cat_0.jpg 0\n"),
    ],
    "names with spaces and numbers": [
        "train/my {0..3}.jpg",
        ("train.txt", rows("my {0,1}.jpg grade 1", "my {2,3}.jpg grade 2")),
    ],
    "a list and names": [
        "{0..3}.jpg",
        ("train.csv", rows("path,label", "{0,1}.jpg,1", "{2,3}.jpg,0")),
        ("names.txt", "1: x, y\n0: z\n"),
    ],
    "a list of some": [
        "train/{a,b}/{0..2}.jpg",
        ("train.tsv", rows("a/{0,1}.jpg\t0", "b/1.jpg\t1")),
    ],
}
# Name -> the files, and the fold. Version 0.2.0 read these without asking.
ASKED_NOW = {
    "masks": (["{a,b}/{0..9}.jpg", "mask:{a,b}/{0..9}.png"], None),
    "a project's folder": (["{a,b}/{0..9}.jpg", "docs/0.jpg"], None),
    "spellings": (["{Co,CO,Fe}/{0..9}.jpg"], None),
    "a fold with videos": (["{a,b}/video{0..9}/{0,1}.jpg"], 1),
}
MISREAD = ["{a,b}/{0..9}.jpg", "code/{0..8}.jpg", ("README.md", "")]
SAVE = """
import json, sys
from trainer.config.data import DataConfig
from trainer.data import splits

for root, fold, limit in json.loads(sys.argv[1]):
    splits.SEARCH_LIMIT = limit
    run = splits.open_splits(DataConfig(root=root), 3, fold)
    held_out = run.val.names() if run.val.held_out else []
    saved = [run.train.classes, held_out, run.fingerprint, run.record(), 3, fold]
    print(json.dumps([saved, run.train.names(), run.val.names()]))
"""
DESCRIBE = """
import json, sys
from types import SimpleNamespace
from trainer.data.dataset import open_split
from trainer.errors import UserError

for root in sys.argv[1:]:
    data = SimpleNamespace(name="root", root=root, names=None)
    try:
        splits = {split: open_split(data, split) for split in ("train", "val")}
    except UserError:
        splits = {}
    print(json.dumps({
        split: [index.classes, index.names(), index.fingerprint()]
        for split, index in splits.items() if index
    }))
"""
SAVE_AS_FIRST = """
import json, sys
from types import SimpleNamespace
from trainer.data.dataset import open_splits

for root in sys.argv[1:]:
    run = open_splits(SimpleNamespace(name="root", root=root, names=None, holdout=0.1), 3, 1, 7)
    fingerprint = run.train.fingerprint() + run.val.fingerprint()
    saved = [run.train.classes, run.val.names(), fingerprint, {}, 3, 1, 7]
    print(json.dumps([saved, run.train.names(), run.val.names()]))
"""


def described(dataset):
    return {
        split: [index.classes, index.names(), index.fingerprint()]
        for split, index in dataset.splits.items()
    }


@pytest.fixture(scope="module")
def before(released, tmp_path_factory):
    """Name -> its root, and the splits that 0.1.0 found there."""
    roots = {name: build(tmp_path_factory.mktemp("set"), *files) for name, files in SOUND.items()}
    for layout in LAYOUTS:
        layout(roots.setdefault(layout.__name__, tmp_path_factory.mktemp("set")))
    printed = released.python(DESCRIBE, *roots.values()).splitlines()
    return {
        name: (DataConfig(root=str(root)), json.loads(line))
        for (name, root), line in zip(roots.items(), printed, strict=True)
    }


@pytest.mark.parametrize("name", [*SOUND, *(layout.__name__ for layout in LAYOUTS)])
def test_a_documented_root_is_read_as_before(before, name):
    data, splits = before[name]
    assert described(find_dataset(data)) == splits


@pytest.fixture(scope="module")
def stopped(private_cache, tmp_path_factory):
    """Name -> its settings, what 0.2.0 saved of a run on it, and the run's images."""
    cases = {name: (files, None) for name, (files, *_) in READ_RIGHT.items()} | ASKED_NOW
    del cases["classes with a folder's name"], cases["clips in classes"]
    cases |= {"misread": (MISREAD, None), "large": (["{a,b}/{0..9}.jpg"], None)}
    runs = {
        name: (
            str(build(tmp_path_factory.mktemp("set"), *files)),
            fold,
            10 if name == "large" else 999,
        )
        for name, (files, fold) in cases.items()
    }
    second = Released(tmp_path_factory.mktemp("released"), 2)
    printed = map(json.loads, second.python(SAVE, json.dumps(list(runs.values()))).splitlines())
    return {
        name: (DataConfig(root=root), SavedData(*saved), images)
        for (name, (root, *_)), (saved, *images) in zip(runs.items(), printed, strict=True)
    }


def resumed_images(data, saved):
    opened = open_splits(data, resumed=resumable_record(saved, data, Path("run")))
    return [opened.train.names(), opened.val.names()]


def test_a_run_of_the_second_release_gets_its_own_images_back_in_order(stopped):
    for name in stopped.keys() - {"misread", "large"}:
        data, saved, images = stopped[name]
        assert resumed_images(data, saved) == images, name


def test_a_sampled_record_becomes_unknown_and_its_run_still_resumes(stopped, monkeypatch):
    data, saved, images = stopped["large"]
    record = upgraded_record(saved.data_record)
    assert (record.complete, len(record.trained)) == (False, 0)
    monkeypatch.setattr("trainer.data.splits.HASHED_AT_START", 10)
    assert resumed_images(data, saved) == images
    assert not resumable_record(saved, data, Path("run")).complete


def test_a_run_that_lost_a_class_is_told_how_to_start_from_its_weights(stopped):
    data, saved, _ = stopped["misread"]
    assert saved.classes == ["a", "b"]
    before = snapshot(Path(data.root))
    with pytest.raises(UserError, match=f"trainer init=run data.root={data.root}$"):
        resumed_images(data, saved)
    assert upgraded_record(saved.data_record).complete
    assert snapshot(Path(data.root)) == before


def test_a_run_of_the_first_release_resumes_where_settings_can_give_its_reading(released, tmp_path):
    labels = rows("{0..5}.jpg,NA", "{6..11}.jpg,Daisy", "{12..17}.jpg,daisy")
    roots = [
        build(tmp_path / "splits as classes", "{training_set,test_set}/{cat,dog}/{0..4}.jpg"),
        build(tmp_path / "every spelling", "{0..17}.jpg", ("train.csv", labels)),
    ]
    printed = map(json.loads, released.python(SAVE_AS_FIRST, *roots).splitlines())
    classes = [["test_set", "training_set"], ["Daisy", "NA", "daisy"]]
    for root, expected, (saved, *images) in zip(roots, classes, printed, strict=True):
        assert saved[0] == expected
        assert resumed_images(DataConfig(root=str(root)), SavedData(*saved)) == images
