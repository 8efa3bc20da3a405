"""What version 0.1.0 found in a root, against what is found now."""

import json

import pytest
import torch

from tests.data.ambiguous_roots import TWO_READINGS
from tests.data.layouts import LAYOUTS, tar
from tests.data.roots import READ_RIGHT
from tests.data.sets import build, rows
from tests.runs import TINY, load
from trainer.config.data import DataConfig
from trainer.data.dataset import find_dataset, find_dataset_as_released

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
MISREAD = {
    "missing labels": [
        "{0..3}.jpg",
        ("train.csv", "0.jpg,NA\n1.jpg,Daisy\n2.jpg,daisy\n3.jpg,-1\n"),
    ],
    "names before numbers": [
        "{0,1}.jpg",
        ("train.csv", "0.jpg,0\n1.jpg,1\n"),
        ("names.txt", "tulips,1\nroses,0\n"),
    ],
    "a mask in a shard": [
        ("train-0.tar", tar([("a.jpg", b"A"), ("a.png", b"mask"), ("a.cls", b"0")]))
    ],
    **{name: files for name, (files, *_) in (READ_RIGHT | TWO_READINGS).items()},
}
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
STOP_AND_FINISH = """
import shutil, sys
from trainer import cli
from trainer.errors import Interrupted
from trainer.training.loop import Loop

stopped, finished, *command = sys.argv[1:]
pause = Loop.pause
Loop.pause = lambda self: self.signals.append(15) or pause(self)
try:
    cli.run([*command, f"output={stopped}"])
except Interrupted:
    Loop.pause = pause
shutil.copytree(stopped, finished)
cli.run([*command, f"output={finished}"])
"""


def described(dataset):
    return {
        split: [index.classes, index.names(), index.fingerprint()]
        for split, index in dataset.splits.items()
    }


@pytest.fixture(scope="module")
def before(released, tmp_path_factory):
    """Name -> its root, and the splits that 0.1.0 found there."""
    roots = {
        name: build(tmp_path_factory.mktemp("set"), *files)
        for name, files in (SOUND | MISREAD).items()
    }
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


def test_a_stopped_run_gets_its_own_reading_back(before):
    trainable = {name: found for name, found in before.items() if "train" in found[1]}
    assert len(trainable) > 60
    for name, (data, splits) in trainable.items():
        assert described(find_dataset_as_released(data)) == splits, name


def test_a_run_on_a_misread_root_resumes_with_its_own_classes(released, trainer, tmp_path):
    root = build(tmp_path / "set", "{training_set,test_set}/{cat,dog}/{0..4}.jpg")
    assert find_dataset(DataConfig(root=str(root))).splits["train"].classes == ["cat", "dog"]
    command = [*TINY, "epochs=1", "model=torchvision", "model.arch=shufflenet_v2_x0_5"]
    command.append(f"data.root={root}")
    released.python(STOP_AND_FINISH, tmp_path / "stopped", tmp_path / "finished", *command)
    assert load(tmp_path / "stopped")["step"] == 1
    trainer(*command, f"output={tmp_path / 'stopped'}")
    ours = load(tmp_path / "stopped")
    theirs = load(tmp_path / "finished")
    assert ours["classes"] == theirs["classes"] == ["test_set", "training_set"]
    assert ours["step"] == theirs["step"] > 1
    torch.testing.assert_close(ours["model"], theirs["model"], rtol=0, atol=0)
