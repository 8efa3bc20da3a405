import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from tests.runs import metrics
from trainer.analysis.comparison import comparison_table
from trainer.analysis.curves import mean_curve
from trainer.analysis.runs import read_run
from trainer.system.errors import UserError


def write_run(folder, top1, *, seconds=2.0, extra=None, **settings):
    folder = Path(folder)
    folder.mkdir(parents=True)
    settings = {"model": {"name": "googlenet"}, "epochs": 3, "batch_size": 8, "seed": 0} | settings
    (folder / "config.yaml").write_text(yaml.safe_dump(settings | {"output": str(folder)}))
    lines = []
    for epoch, score in enumerate(top1, 1):
        line = {"epoch": epoch, "step": 5 * epoch, "train_loss": 1 / epoch, "val_top1": score}
        line |= {"val_loss": score and epoch, "images_per_second": 40.0, "train_top1": 20 * epoch}
        lines.append(line | ({"seconds": seconds} if seconds else {}) | (extra or {}))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


def test_a_sweep_is_read_in_order_with_its_seeds_together(trainer):
    scores = {}
    for number in range(12):
        activation, seed = ("relu", "tanh")[number // 6], number % 6
        scores[number] = 30 * (number // 6) + 40 + seed**2
        model = {"name": "alexnet", "activation": activation}
        write_run(f"sweep/{number}", [10, scores[number], 20], model=model, seed=seed)
    result = trainer("compare", "runs=[sweep,sweep/3]", "output=curves.png")
    assert [row["run"] for row in result] == [f"sweep/{number}" for number in range(12)]
    assert [row["top1"] for row in result] == list(scores.values())
    assert result[7]["settings"] == {"model.activation": "tanh", "seed": 1}
    assert (result[7]["seconds"], result[7]["best_epoch"]) == (6, 2)
    tanh = [scores[number] for number in range(6, 12)]
    assert result[7]["seeds"]["top1_std"] == pytest.approx(statistics.stdev(tanh))
    heading, _, row, _ = comparison_table([Path(row["run"]) for row in result])
    assert "model.activation" in heading and "seed" not in heading
    assert f"tanh  {' ' * 12}{statistics.mean(tanh):.2f} ± {statistics.stdev(tanh):.2f}" in row
    assert np.ptp(np.asarray(Image.open("curves.png")), axis=2).any()


def test_only_other_seeds_of_the_same_length_are_averaged():
    folders = [
        write_run("a", [50, 60, 70]),
        write_run("again", [50, 60, 70]),
        write_run("stopped", [40], seed=1),
        write_run("unstarted", [], seed=2),
    ]
    lines = comparison_table(folders)
    assert [line.split()[:2] for line in lines[1:]] == [
        ["a", "70.00"],
        ["again", "70.00"],
        ["stopped", "40.00"],
        ["unstarted", "-"],
    ]


def test_the_scores_are_those_of_the_best_checkpoint(trainer):
    write_run("by_loss", [50, 60, 70], best_by="loss")
    write_run("tied", [70, None, 70])
    write_run("copies", [90], extra={"val_without_copies": {"top1": 35.0, "loss": 2.0}})
    result = trainer("compare", "runs=[by_loss,tied,copies]")
    assert [(row["top1"], row["best_epoch"]) for row in result] == [(50, 1), (70, 3), (35, 1)]


def test_an_older_run_gets_its_time_from_its_rate_and_no_false_differences(trainer):
    write_run("old", [50, 60], seconds=None)
    write_run("new", [50, 60], augment={"mixup": 0.0, "policy": "none"})
    old, new = trainer("compare", "runs=[old,new]")
    assert (old["seconds"], new["seconds"], old["settings"]) == (2 * 5 * 8 / 40, 4, {})


def test_curves_skip_unvalidated_epochs_and_average_seeds():
    first = read_run(write_run("a", [None, 40, 60]))
    second = read_run(write_run("b", [None, 50, 60], seconds=4.0, seed=1))
    expected = [[6, 55, statistics.stdev([40, 50])], [9, 40, 0]]
    np.testing.assert_allclose(mean_curve([first, second], "val_error", "seconds"), expected)
    assert mean_curve([first], "train_error", "epochs")[:, :2].tolist() == [
        [1, 80],
        [2, 60],
        [3, 40],
    ]


def test_a_real_run_is_compared_without_torch(finished_run):
    shutil.copytree(finished_run, "runs/$\\bad{ 猫$", ignore=shutil.ignore_patterns("*.pt"))
    program = (
        "import sys; from trainer import cli; "
        "cli.run(['compare', 'runs=runs', 'output=c.png', 'against=seconds', 'json=true']); "
        "assert 'torch' not in sys.modules"
    )
    [row] = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert row["top1"] == max(line["val_top1"] for line in metrics(finished_run))
    assert row["seconds"] > 0


@pytest.mark.parametrize(
    "words, message",
    [
        (["runs=nowhere"], "does not exist"),
        (["runs=empty"], "not a run folder"),
        (["runs=cut"], "metrics.jsonl is damaged"),
        (["runs=a", "curves=val_top5", "output=c.png"], "none of these runs has recorded"),
        (["runs=a", "against=seconds"], "add output="),
    ],
)
def test_mistakes_are_named(trainer, words, message):
    Path("empty").mkdir()
    write_run("a", [50])
    (write_run("cut", [50]) / "metrics.jsonl").write_text('{"epoch": 1, "st')
    with pytest.raises(UserError, match=message):
        trainer("compare", *words)
