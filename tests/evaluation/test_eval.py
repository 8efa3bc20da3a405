"""`eval` and `inspect` from the command line, and the runs and exports of version 0.1.0."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from xxhash import xxh3_64_intdigest

from tests.photos import encoded, snapshot, textured, tinted, write, write_classes
from tests.runs import SMALL, TINY, load, metrics, stopped_at_pause
from trainer.config.data import DataConfig
from trainer.data.record import DataRecord
from trainer.data.selection import select_images
from trainer.data.splits import open_splits
from trainer.evaluation.ranking import on_new_images
from trainer.evaluation.scoring import Scores, describe_scores
from trainer.migrate.data import SavedData, resumable_record
from trainer.system.errors import UserError

CLASSES = ["blue", "green", "red"]


@pytest.fixture
def evaluate(trainer):
    def run(checkpoint, root, *words):
        return trainer(
            "eval", f"checkpoint={checkpoint}", f"data.root={root}", "data.workers=0", *words
        )

    return run


def read_csv(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def scores_of(labels, predicted, copies=()):
    rows = np.arange(len(labels))
    ones = np.ones(len(rows))
    names = ["ash", "elm", "fir", "oak", "yew"]
    marked = np.isin(rows, copies)
    return Scores(names, rows, np.array(labels), np.array(predicted), ones, None, ones, marked, [])


def test_lopsided_classes_show_in_the_mean_over_classes_and_by_name():
    labels = np.repeat(range(5), [20, 10, 1, 1, 1])
    summary = scores_of(labels, np.where(labels < 2, labels, 0)).summary()
    assert (summary["top1"], summary["balanced_top1"]) == pytest.approx((100 * 30 / 33, 40))
    assert describe_scores(summary) == (
        "top-1 90.91% on 33 images, mean over classes 40.00%; classes that score 0 (fir, oak, yew)"
    )
    even = scores_of([0, 0, 1, 1], [0, 1, 1, 1]).summary()
    assert describe_scores(even) == "top-1 75.00% on 4 images"


def test_the_score_without_copies_ranks_checkpoints_unless_none_remain():
    labels, predicted = [0, 0, 0, 0], [0, 0, 0, 1]
    some = scores_of(labels, predicted, copies=[0, 1]).summary()
    assert (some["top1"], on_new_images(some)["top1"]) == (75, 50)
    assert "without the 2 copies of training images, top-1 50.00% on 2" in describe_scores(some)
    only_copies = scores_of(labels, predicted, copies=[0, 1, 2, 3]).summary()
    assert on_new_images(only_copies)["top1"] == 75
    assert "training score" in describe_scores(only_copies)


def test_a_run_its_export_and_its_pack_agree_on_the_images_to_score(trainer, evaluate):
    write_classes(Path("d/train"), CLASSES, 8)
    write_classes(Path("d/test"), CLASSES, 7, seed=1)
    trainer(*SMALL, "data.root=d", "output=run")
    trainer("export", "checkpoint=run", "output=run.safetensors")
    trainer("pack", "data.root=d", "output=pack", "short_side=32", "data.workers=0")
    trainer(*SMALL, "data.root=pack", "output=on-pack")
    held_out = evaluate("run", "d")
    assert (held_out["images"], held_out["copies"]) == (3, 0)
    assert evaluate("run.safetensors", "d/train") == evaluate("run", "pack") == held_out
    assert evaluate("run.safetensors", "d/test")["images"] == 21
    assert evaluate("on-pack", "d/train")["images"] == 3
    assert evaluate("on-pack", "d/test") == evaluate("on-pack", "pack", "split=test")
    trained = evaluate("run", "pack", "split=train")
    assert (trained["images"], trained["training_score"]) == (21, True)


def test_training_and_eval_give_the_score_without_copies(trainer, evaluate, capsys):
    write_classes(Path("d/train"), CLASSES, 8)
    write_classes(Path("d/val"), CLASSES, 2)
    trainer(*SMALL, "data.root=d", "output=copied")
    assert "this is a training score" in capsys.readouterr().err
    assert evaluate("copied", "d")["training_score"]

    write_classes(Path("d/val"), [f"{name}/new" for name in CLASSES], 1, seed=1)
    trainer(*SMALL, "data.root=d", "output=run")
    result = evaluate("run/last.pt", "d")
    assert (result["images"], result["copies"], result["without_copies"]["images"]) == (9, 6, 3)
    assert result["without_copies"] == metrics("run")[-1]["val_without_copies"]


def test_a_large_run_records_what_its_workers_read_also_across_a_stop(trainer, monkeypatch):
    monkeypatch.setattr("trainer.data.splits.HASHED_AT_START", 10)
    write_classes(Path("d/train"), CLASSES, 8)
    write_classes(Path("d/val"), CLASSES, 2, seed=1)
    shutil.copy("d/train/red/3.jpg", "d/val/red/copy.jpg")
    command = [*SMALL, "data.root=d", "output=run", "epochs=1"]
    with stopped_at_pause(1):
        trainer(*command)
    assert len(DataRecord.from_json(load("run")["data_record"]).trained) == 8
    trainer(*command, "data.workers=1")
    record = DataRecord.from_json(load("run")["data_record"])
    for hashes, split in ((record.trained, "train"), (record.validated, "val")):
        files = Path("d", split).rglob("*.jpg")
        assert set(hashes.tolist()) == {xxh3_64_intdigest(path.read_bytes()) for path in files}
    assert record.complete
    assert metrics("run")[-1]["val_copies"] == 1


def test_the_report_and_restricted_classes_agree_with_predict(
    trainer, evaluate, finished_run, photos
):
    write_classes(Path("set/val"), ["red", "green"], 2, seed=5)
    shutil.copytree(photos / "val/red", "set/val/red/more")
    shutil.copy(photos / "train/green/0.jpg", "set/val/green/copy.jpg")
    guesses = trainer("predict", f"checkpoint={finished_run}", "images=set")
    for allowed in (CLASSES, ["green", "red"]):
        restrict = f"restrict_classes={allowed != CLASSES}"
        result = evaluate(finished_run, "set", "split=val", restrict, "output=report")
        rows = {row["path"]: row for row in read_csv("report/per_image.csv")}
        assert len(rows) == len(guesses) == result["images"] == 8
        for guess in guesses:
            pairs = zip(guess["classes"], guess["probabilities"], strict=True)
            odds = {name: probability for name, probability in pairs if name in allowed}
            row = rows[guess["path"]]
            assert row["predicted_class"] == max(odds, key=odds.get)
            expected = max(odds.values()) / sum(odds.values())
            assert float(row["probability"]) == pytest.approx(expected, abs=1e-5)
            assert row["trained_on"] == str(int("copy" in guess["path"]))
        per_class = read_csv("report/per_class.csv")
        for row in per_class:
            truly = {path for path in rows if rows[path]["class"] == row["class"]}
            called = {path for path in rows if rows[path]["predicted_class"] == row["class"]}
            recall = 100 * len(truly & called) / len(truly)
            precision = 100 * len(truly & called) / max(1, len(called))
            f1 = 2 * precision * recall / (precision + recall) if recall else 0
            figures = [float(row[key]) for key in ("precision", "recall", "f1")]
            assert figures == pytest.approx([precision, recall, f1], abs=0.01)
        mean = np.mean([float(row["recall"]) for row in per_class])
        assert result["balanced_top1"] == pytest.approx(mean, abs=0.01)
        assert (result["copies"], result["without_copies"]["images"]) == (1, 7)


MAKE_OLD_FILES = """
import json, sys
from trainer.cli import run
from trainer.config.compose import compose
from trainer.data.dataset import open_splits
folder, *words = sys.argv[1:]
run([*words, f"data.root={folder}/d/train", f"output={folder}/run"])
run(["export", f"checkpoint={folder}/run", f"output={folder}/old.safetensors"])
run(["predict", f"checkpoint={folder}/run", f"images={folder}/d/test", f"output={folder}/a.csv"])
packing = [f"data.root={folder}/d/train", "short_side=32", "data.workers=0"]
run(["pack", *packing, f"output={folder}/pack"])
scoring = [f"checkpoint={folder}/run", f"data.root={folder}/d/train", "data.workers=0"]
run(["eval", *scoring, f"output={folder}/report", "json=true"])
data = compose("train", [f"data.root={folder}/d/test", "data.holdout=0.3"])[0].data
folds = [open_splits(data, 3, fold, 7) for fold in range(3)]
print(json.dumps([[part.names() for part in (s.train, s.val, s.test)] for s in folds]))
"""


@pytest.fixture(scope="module")
def old(released, tmp_path_factory):
    """A run of 0.1.0 on d/train, where each blue photo has a copy. d/test is named alike."""
    folder = tmp_path_factory.mktemp("old")
    write_classes(folder / "d/train", CLASSES, 8)
    write_classes(folder / "d/test", CLASSES, 8, seed=1)
    for path in list((folder / "d/train/blue").iterdir()):
        shutil.copy(path, path.with_stem(f"{path.stem} (1)"))
    *_, scores, folds = released.python(
        MAKE_OLD_FILES, folder, *TINY, "model=googlenet", "epochs=1"
    ).splitlines()
    return folder, json.loads(scores), json.loads(folds)


def test_a_set_without_copies_splits_as_it_did(old):
    folder, _, folds = old
    for fold, expected in enumerate(folds):
        opened = open_splits(DataConfig(root=str(folder / "d/test"), holdout=0.3), 3, fold, 7)
        assert [part.names() for part in (opened.train, opened.val, opened.left_out)] == expected


def test_an_old_run_resumes_with_its_own_splits_more_than_once(old):
    last = load(old[0] / "run")
    data = DataConfig(root=str(old[0] / "d/train"))
    assert open_splits(data).val.names() != last["held_out"]
    record = {}
    for _ in range(2):
        saved = SavedData(last["classes"], last["held_out"], last["fingerprint"], record)
        opened = open_splits(data, resumed=resumable_record(saved, data, old[0] / "run"))
        assert opened.val.names() == last["held_out"]
        assert not opened.val_copies.any()
        record = opened.record()


def test_an_old_run_keeps_its_held_out_images_and_scores_new_ones(trainer, evaluate, old):
    folder, before, _ = old
    result = evaluate(folder / "run", folder / "d")
    for key, value in before.items():
        assert result[key] == (pytest.approx(value, rel=1e-5) if key == "loss" else value)
    assert result["copies"] > 0
    assert evaluate(folder / "run", folder / "d/test")["images"] == 24
    trainer("export", f"checkpoint={folder}/run", "output=new.safetensors")
    assert evaluate("new.safetensors", folder / "d/train") == result


def test_an_old_pack_knows_only_its_validation_images(evaluate, old):
    folder, before, _ = old
    assert evaluate(folder / "run", folder / "pack")["loss"] == pytest.approx(before["loss"])
    record = open_splits(DataConfig(root=str(folder / "pack"))).data_record
    on_files = select_images(DataConfig(root=str(folder / "d/train")), CLASSES, [record])
    held_out = [name.replace(" (1)", "") for name in load(folder / "run")["held_out"]]
    assert on_files.index.names() == sorted(held_out)  # of equal files, the shortest name
    with pytest.raises(UserError, match="cannot tell"):
        select_images(DataConfig(root=str(folder / "d/test")), CLASSES, [record])


@pytest.mark.parametrize("name", ["old.safetensors", "run/best.pt"])
def test_old_weights_without_their_run_are_refused_until_split_settles_it(evaluate, old, name):
    folder, before, _ = old
    alone = shutil.copy(folder / name, ".")
    with pytest.raises(UserError, match="cannot tell"):
        evaluate(alone, folder / "d/train")
    result = evaluate(alone, folder / "d/train", "split=val")
    assert (result["images"], result["loss"]) == pytest.approx((before["images"], before["loss"]))


def test_an_old_table_may_be_replaced_and_an_old_report_is_left_alone(trainer, evaluate, old):
    folder = old[0]
    shutil.copytree(folder / "report", "report")
    shutil.copy(folder / "a.csv", "a.csv")
    with pytest.raises(UserError, match="per_class"):
        evaluate(folder / "run", folder / "d/train", "output=report")
    trainer("predict", f"checkpoint={folder}/run", f"images={folder}/d/test/red", "output=a.csv")
    assert "f1" not in read_csv("report/per_class.csv")[0]
    assert len(read_csv("a.csv")) == 8 * 3


def test_inspect_shows_splits_sizes_and_copies_without_torch():
    write_classes(Path("d/train"), ["a", "b"], 3)
    write_classes(Path("d/test"), ["a"], 2, seed=1)
    write(Path("d/train/b/wide.png"), encoded(textured(20, 300), "PNG"))
    write(Path("d/train/b/empty.jpg"), b"")
    write(Path("d/test/b/copy.jpg"), tinted(0, [0, 0, 1]))
    before = snapshot(Path("d"))
    code = "import sys, trainer.cli; trainer.cli.main(); assert 'torch' not in sys.modules"
    words = ["inspect", "data.root=d", "output=sheet.png", "json=true"]
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["classes"] == ["a", "b"]
    counts = {
        name: (split["images"], split["per_class"]) for name, split in result["splits"].items()
    }
    assert counts == {"train": (8, {"a": 3, "b": 5}), "test": (3, {"a": 2, "b": 1})}
    assert (result["copies"], result["conflicting_labels"]) == (1, 1)
    assert result["splits"]["test"]["copies_of_training_images"] == 1
    [group] = result["copy_groups"]
    assert [image["path"] for image in group] == ["d/train/a/1.jpg", "d/test/b/copy.jpg"]
    sizes = result["sizes"]
    assert (sizes["median"], sizes["largest"], len(sizes["unreadable"])) == ([56, 48], [300, 20], 1)
    assert Image.open("sheet.png").width > 1000
    assert snapshot(Path("d")) == before
