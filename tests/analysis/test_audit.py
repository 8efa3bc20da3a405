"""Wrong labels are found, and the table of them leaves them out of a run."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.photos import snapshot, tinted, write, write_classes
from tests.runs import SMALL, load
from trainer.analysis.audit import audit
from trainer.data.index import Entry, Index
from trainer.evaluation.features import Vectors
from trainer.system.errors import UserError

PLUGINS = SMALL[-2]


@pytest.fixture
def command(backbone):
    write_classes(Path("set/train"), ["=x", "y", "z"], 12, seed=2)
    write_classes(Path("set/val"), ["=x", "y", "z"], 2, seed=3)
    write(Path("set/train/=x/wrong.jpg"), tinted(1, 50))
    write(Path("set/train/y/wrong.jpg"), tinted(2, 51))
    write(Path("set/val/z/wrong.jpg"), tinted(0, 52))
    return "audit", f"checkpoint={backbone}", "data.root=set", "data.workers=0", PLUGINS


def test_the_wrong_training_labels_come_first_and_the_data_is_untouched(trainer, command):
    before = snapshot(Path("set"))
    suspects = trainer(*command, "output=audit")["suspects"]
    found = {(each["path"], each["class"], each["predicted"]) for each in suspects}
    assert found == {("set/train/=x/wrong.jpg", "=x", "y"), ("set/train/y/wrong.jpg", "y", "z")}
    assert snapshot(Path("set")) == before
    cells = [
        cell
        for row in csv.reader(Path("audit/suspects.csv").read_text().splitlines())
        for cell in row
    ]
    assert not any(cell.startswith("=") for cell in cells)
    with pytest.raises(UserError, match="inside the data set"):
        trainer(*command, "output=set/audit")


def test_a_trimmed_table_excludes_its_rows_and_is_never_replaced(trainer, command):
    trainer(*command, "output=audit")
    trainer(*command, "output=audit", "data.crop=40")
    table = Path("audit/suspects.csv")
    lines = table.read_bytes().splitlines(keepends=True)
    table.write_bytes(b"".join(line for line in lines if b"y/wrong" not in line))
    suspects = trainer(*command, f"data.exclude={table}")["suspects"]
    assert [each["path"] for each in suspects] == ["set/train/y/wrong.jpg"]
    with pytest.raises(UserError, match=r"suspects\.csv"):
        trainer(*command, "output=audit")


def test_held_out_images_are_not_audited(trainer, command):
    shutil.rmtree("set/val")
    for number in range(6):
        write(Path(f"set/train/z/wrong{number}.jpg"), tinted(0, number))
    trainer(*SMALL, "data.root=set", "data.holdout=0.4", "epochs=1", "output=run")
    held_out = {f"set/{name}" for name in load("run")["held_out"]}
    suspects = {each["path"] for each in trainer(*command, "data.holdout=0.4")["suspects"]}
    assert any("wrong" in path for path in held_out)
    assert suspects
    assert not suspects & held_out


def audited(features, labels):
    entries = (Entry(str(row), str(label)) for row, label in enumerate(labels))
    keys = np.arange(1, len(labels) + 1, dtype=np.uint64)
    vectors = Vectors(keys, Path())
    vectors.add({"keys": [keys], "values": [features.astype("f4")]})
    index = Index.build(Path(), "files", entries)
    return audit(index, vectors, np.arange(len(labels)), torch.device("cpu"))


def test_near_duplicates_with_one_wrong_label_do_not_vouch_for_each_other():
    random = np.random.default_rng(0)
    labels = np.arange(90) % 3
    features = 0.4 * random.normal(size=(3, 400))[labels] + random.normal(size=(90, 400))
    twins = features[0] + 0.1 * random.normal(size=(3, 400))
    labels[0] = 1
    findings = audited(np.vstack([features, twins]), [*labels, 1, 1, 1])
    assert {each.row for each in findings.suspects[:4]} == {0, 90, 91, 92}
    assert {*findings.pairs["row"], *findings.pairs["other"]} == {0, 90, 91, 92}


def test_a_lone_image_is_no_suspect():
    features = np.random.default_rng(0).normal(size=(21, 50))
    findings = audited(features, [0, 1] * 10 + [2])
    assert findings.unjudged == 1
    assert 20 not in [each.row for each in findings.suspects]
