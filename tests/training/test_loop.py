import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.photos import write, write_classes
from tests.runs import SMALL, TINY, load, metrics
from trainer.data.loading import loader
from trainer.system.errors import UserError
from trainer.training.stepper import Stepper


def test_the_run_folder(finished_run):
    names = {path.name for path in finished_run.iterdir()} - {".lock"}
    assert names == {"config.yaml", "metrics.jsonl", "last.pt", "best.pt", "tensorboard"}
    lines = metrics(finished_run)
    assert [
        (line["epoch"], line["step"], line["val_images"], line["val_top5"]) for line in lines
    ] == [
        (1, 3, 9, None),
        (2, 6, 9, None),
    ]
    assert lines[0].keys() >= {"lr", "train_loss", "val_loss", "images_per_second", "data_wait"}
    assert all(line["seconds"] >= 24 / line["images_per_second"] for line in lines)
    config = yaml.safe_load((finished_run / "config.yaml").read_text())
    assert config.pop("auto")["optimizer.lr"] == config["optimizer"]["lr"]
    assert config == load(finished_run)["config"]
    assert config["optimizer"]["lr"] == pytest.approx(0.06 * 8 / 256)
    best = lines[load(finished_run, "best.pt")["epoch"] - 1]
    assert best["val_top1"] == max(line["val_top1"] for line in lines)


def test_tensorboard_gets_every_head_and_the_pictures(finished_run):
    tags = EventAccumulator(str(finished_run / "tensorboard")).Reload().Tags()
    losses = {f"loss/{name}" for name in ("total", "main", "aux1", "aux2")}
    others = {
        "train/lr",
        "train/top1",
        "val/balanced_top1",
        "val/loss",
        "val/top1",
        "speed/images_per_second",
        "speed/data_wait",
    }
    assert set(tags["scalars"]) == losses | others
    assert (set(tags["images"]), tags["tensors"]) == (
        {"augmented", "filters"},
        ["config/text_summary"],
    )


def test_checkpoints_load_safely_without_this_package(finished_run):
    code = (
        "import sys, torch; sys.modules['trainer'] = None\n"
        "for path in sys.argv[1:]:\n"
        "    saved = torch.load(path, weights_only=True)\n"
        "    print(saved['format'], *saved['classes'], saved['model']['fc.bias'].shape[0])"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code, *finished_run.glob("*.pt")], text=True
    )
    assert printed == "3 blue green red 3\n" * 2


def test_eval_reproduces_the_runs_score(finished_run, photos, trainer):
    result = trainer(
        "eval", f"checkpoint={finished_run}/last.pt", f"data.root={photos}", "device=cpu"
    )
    last = metrics(finished_run)[-1]
    assert (result["top1"], result["loss"]) == (last["val_top1"], last["val_loss"])


def test_it_learns_and_does_not_warn(trainer, tmp_path, capsys):
    write_classes(tmp_path / "set/train", "abcdef", 16)
    write_classes(tmp_path / "set/val", "abcdef", 4, seed=1)
    result = trainer(*TINY, "batch_size=16", "epochs=8", "data.root=set")
    assert result["top1"] >= 90
    assert result["top5"] == 100
    assert metrics(result["output"])[-1]["train_top1"] >= 80
    assert "chance" not in capsys.readouterr().err


def test_a_loss_stuck_at_chance_is_pointed_out(trainer, photos, capsys):
    trainer(*SMALL, f"data.root={photos}", "optimizer.lr=0")
    assert "chance" not in capsys.readouterr().err  # six steps are too few to tell
    trainer(*SMALL, f"data.root={photos}", "optimizer.lr=0", "batch_size=2", "epochs=9")
    assert capsys.readouterr().err.count("no better than chance") == 1


def test_a_slow_loader_is_blamed(trainer, photos, capsys, monkeypatch):
    read = loader.read
    monkeypatch.setattr(loader, "read", lambda place: time.sleep(0.1) or read(place))
    trainer(*SMALL, "epochs=1", f"data.root={photos}")
    assert "the loader is the limit" in capsys.readouterr().err


def test_no_batch_of_one_and_no_empty_epoch(trainer, photos):
    trainer(*TINY, "epochs=1", "batch_size=23", f"data.root={photos}", "output=run")
    assert [(line["step"], line["val_images"]) for line in metrics("run")] == [(1, 9)]
    for words, message in (
        ("batch_size=25", "24 training images"),
        ("batch_size=2 devices=2", "fewer than 2"),
        ("accumulate=5", "fewer than 2"),
    ):
        with pytest.raises(UserError, match=message):
            trainer(*TINY, f"data.root={photos}", *words.split())


@pytest.fixture
def with_broken_files(photos):
    shutil.copytree(photos, "set")
    folder = Path("set/train/red")
    write(folder / "cut.jpg", (folder / "0.jpg").read_bytes()[:800])
    write(folder / "empty.jpg", b"")
    write(folder / "page.jpg", "<html>")
    (folder / "dangling.jpg").symlink_to("nowhere")
    write(Path("set/val/red/bad.jpg"), b"")
    return [*SMALL, "data.root=set", "batch_size=7", "output=run"]


def test_unreadable_files_are_named_once_and_counted(trainer, with_broken_files, capsys):
    trainer(*with_broken_files, "data.max_unreadable=0.2")
    errors = capsys.readouterr().err
    assert [
        errors.count(f"{name}.jpg") for name in ("cut", "empty", "page", "dangling", "bad")
    ] == [1] * 5
    last = metrics("run")[-1]
    assert (last["train_unreadable"], last["val_unreadable"], last["val_images"]) == (4, 1, 9)
    result = trainer("eval", "checkpoint=run", "data.root=set")
    assert (result["images"], result["unreadable"]) == (9, ["set/val/red/bad.jpg"])


@pytest.mark.parametrize("scan", [False, True])
def test_too_many_unreadable_files_stop_the_run(trainer, with_broken_files, scan):
    with pytest.raises(UserError, match="3 of 28 images are unreadable"):
        trainer(*with_broken_files, f"data.scan={scan}")
    assert Path("run").exists() != scan


def test_running_out_of_memory_names_the_setting(trainer, photos, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Stepper, "__call__", exhausted)
    with pytest.raises(UserError, match="accumulate=4 keeps batch_size=8"):
        trainer(*TINY, f"data.root={photos}", "accumulate=2")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=5e6, total=8e6))
    with pytest.raises(UserError, match=r"a step needs about .* accumulate=\d"):
        trainer(*TINY, f"data.root={photos}")


def test_a_run_is_never_written_into_the_data_set(trainer, photos):
    with pytest.raises(UserError, match="inside the data set"):
        trainer(*TINY, f"data.root={photos}", f"output={photos}/train/run")


def test_bench_reports_and_writes_nothing(trainer, photos, tmp_path):
    result = trainer("bench", *TINY, f"data.root={photos}", "seconds=0.2")
    rates = {name: result[f"{name}_images_per_second"] for name in ("loader", "step")}
    assert result["limit"] == min(rates, key=rates.get)
    assert result["run_seconds"] > 48 / rates["step"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["nearest", "bicubic"])
def test_resizing_and_noise_ablations_train_and_reach_the_checkpoint(trainer, photos, method):
    changes = f"augment.interpolation={method}", "augment.pca_noise=0.1"
    trainer(*SMALL, "epochs=1", f"data.root={photos}", *changes, "output=run")
    saved = load("run")
    assert (saved["preprocessing"]["interpolation"], saved["colour_axes"].shape) == (method, (3, 3))
