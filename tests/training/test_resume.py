import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
import torch

from tests.photos import snapshot, tinted, write
from tests.runs import TINY, assert_same_run, load, metrics, started, stopped_at_pause, wait_until
from trainer.system.errors import UserError
from trainer.system.files import PARTIAL_PATTERN, exclusive
from trainer.weights import checkpoint


@pytest.fixture
def command(photos):
    return [*TINY, f"data.root={photos}", "output=run"]


@pytest.mark.parametrize("pause", [1, 3, 4, 5])  # 4 is inside the first validation
def test_a_stopped_run_ends_as_an_unbroken_one(trainer, command, finished_run, pause):
    with stopped_at_pause(pause):
        trainer(*command)
    trainer(*command, "data.workers=2")
    assert_same_run("run", finished_run)


@pytest.mark.parametrize("how", ["TERM", "INT", "HUP", "KILL during a save"])
def test_real_signals(trainer, command, finished_run, how):
    with started(*command, "save_minutes=0", "data.workers=2") as process:
        wait_until(Path("run/last.pt").exists, process)
        if "KILL" in how:
            wait_until(lambda: any(Path("run").glob(PARTIAL_PATTERN)), process)
        sent = signal.Signals[f"SIG{how.split()[0]}"]
        os.killpg(process.pid, sent)
        errors = process.communicate()[1]
    assert process.returncode == (-sent if "KILL" in how else 128 + sent)
    assert "Traceback" not in errors
    assert len(load("run")["progress"]["history"]) < 2
    trainer(*command)
    assert_same_run("run", finished_run)
    assert not any(Path("run").glob(PARTIAL_PATTERN))


@pytest.mark.parametrize(
    "words",
    [
        "model=alexnet recipe=paper data.crop=64 schedule.patience=1 epochs=3",
        "model=googlenet recipe=paper",
        "model=inceptionv2 recipe=paper",
        "model=inceptionv3 recipe=paper data.crop=75",
        "model=googlenet recipe=fast data.crop=64",
    ],
)
def test_every_recipe_resumes_exactly(trainer, command, words):
    command += ["batch_size=12", *words.split()]
    trainer(*command, "output=unbroken")
    with stopped_at_pause(7 if "alexnet" in words else 4):
        trainer(*command)
    trainer(*command)
    assert_same_run("run", "unbroken")
    if "alexnet" in words:
        rates = [line["lr"] for line in metrics("run")]
        assert rates[2] == pytest.approx(rates[0] / 10)


def test_a_finished_run_changes_nothing_even_if_the_data_moved(
    trainer, command, finished_run, photos
):
    shutil.copytree(finished_run, "run")
    shutil.copytree(photos, "moved")
    before = snapshot(Path("run"))
    assert trainer(*command, "data.root=moved")["epochs"] == 2
    assert snapshot(Path("run")) == before


def test_files_that_a_crash_kept_from_being_written_are_made_up(trainer, command):
    trainer(*command, "epochs=1")
    shutil.copytree("run", "whole")
    Path("run/best.pt").unlink()
    write(Path("run/metrics.jsonl"), "")
    trainer(*command, "epochs=1")
    assert_same_run("run", "whole")


@pytest.mark.parametrize(
    "setting",
    [
        "optimizer.lr=0.5",
        "epochs=3",
        "seed=1",
        "data.crop=48",
        "accumulate=2",
        "model.pool=average",
    ],
)
def test_a_changed_setting_is_refused_by_name(trainer, command, finished_run, setting):
    before = snapshot(finished_run)
    with pytest.raises(UserError, match=f"other settings: {setting}"):
        trainer(*command, f"output={finished_run}", setting)
    assert snapshot(finished_run) == before


@pytest.mark.parametrize("name", ["train/red/new.jpg", "train/red/0.jpg", "val/red/0.jpg"])
def test_changed_data_is_refused(trainer, command, finished_run, photos, name):
    write(Path(shutil.copytree(photos, "set"), name), tinted(0, 99))
    with pytest.raises(UserError, match="data has changed"):
        trainer(*command, "data.root=set", f"output={finished_run}")


def test_two_runs_cannot_share_a_folder(trainer, command):
    with exclusive(Path("run")), pytest.raises(UserError, match="in use"):
        trainer(*command)


@pytest.mark.parametrize("name", ["best.pt", "config.yaml", "last.pt"])
def test_someone_elses_files_are_not_replaced(trainer, command, name):
    write(Path("run", name), "mine")
    with pytest.raises(UserError, match=name):
        trainer(*command)
    assert Path("run", name).read_text() == "mine"


def test_an_unwritable_folder_is_one_line(trainer, command):
    write(Path("file"), "")
    with pytest.raises(UserError, match="cannot write to file/run"):
        trainer(*command, "output=file/run")


def test_a_full_disk_leaves_the_earlier_checkpoint_whole(trainer, command, finished_run):
    with stopped_at_pause(2):
        trainer(*command)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"cannot write run/last.pt"):
            trainer(*command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checkpoint.load(Path("run/last.pt")).step == 2
    trainer(*command)
    assert_same_run("run", finished_run)


@pytest.mark.parametrize("message", ["truncated", "checksum", "upgrade"])
def test_a_bad_checkpoint_is_one_line_and_is_left_alone(trainer, command, finished_run, message):
    path = Path(shutil.copytree(finished_run, "run"), "last.pt")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    write(path, data[:-5000] if message == "truncated" else data)
    if message == "upgrade":
        torch.save({"format": checkpoint.FORMAT + 1}, path)
    before = snapshot(Path("run"))
    with pytest.raises(UserError, match=message):
        trainer(*command)
    assert snapshot(Path("run")) == before
