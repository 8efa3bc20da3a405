import statistics
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.photos import snapshot, tinted, write, write_classes
from tests.runs import SMALL, load, metrics, settings, stopped_at_pause
from trainer.data.splits import open_splits
from trainer.system.errors import UserError


def test_folds_are_stratified_seeded_and_kept_from_the_run():
    write_classes(Path("set"), ["a"], 20)
    write_classes(Path("set"), ["b"], 9, seed=1)
    data, tested = settings("data.root=set").data, []
    for fold in range(4):
        splits = open_splits(data, 4, fold)
        names = [each.names() for each in (splits.train, splits.val, splits.left_out)]
        assert len({name for part in names for name in part}) == sum(map(len, names)) == 29
        assert np.bincount(splits.left_out.labels).tolist() in ([5, 2], [5, 3])
        tested += names[2]
    assert len(set(tested)) == 29
    assert (
        open_splits(data, 4, 0, seed=1).left_out.names() != open_splits(data, 4, 0).left_out.names()
    )


def test_kfold_reports_each_fold_and_resumes(trainer, photos):
    command = "kfold", *SMALL, "epochs=1", f"data.root={photos}", "folds=2", "output=folds"
    result = trainer(*command)
    top1 = [fold["top1"] for fold in result["folds"]]
    assert [fold["images"] for fold in result["folds"]] == [12, 12]
    assert [result["top1_mean"], result["top1_std"]] == pytest.approx(
        [statistics.mean(top1), statistics.stdev(top1)]
    )
    before = snapshot(Path("folds"))
    assert trainer(*command) == result
    assert snapshot(Path("folds")) == before


def test_a_folds_images_reach_neither_statistics_nor_weights_nor_validation(trainer):
    write_classes(Path("set"), ["a", "b"], 12)
    command = (
        *SMALL,
        "epochs=1",
        "data.root=set",
        "augment=alexnet",
        "folds=2",
        "fold=0",
        "augment.normalize=mean_image",
    )
    trainer(*command, "output=before")
    for number, name in enumerate(
        open_splits(settings("data.root=set").data, 2, 0).left_out.names()
    ):
        write(Path("set", name), tinted(4, number))
    trainer(*command, "output=after")
    for key in ("model", "colour_axes"):
        torch.testing.assert_close(load("before")[key], load("after")[key], rtol=0, atol=0)
    assert metrics("before")[0]["val_loss"] == metrics("after")[0]["val_loss"]


def test_the_advice_after_a_stop_continues_the_folds(trainer, photos):
    command = "kfold", *SMALL, f"data.root={photos}", "folds=2"
    expected = trainer(*command, "output=unbroken")["top1_mean"]
    with stopped_at_pause(2) as stop:
        trainer(*command)
    advised = next(word for word in stop.value.advice.split() if word.startswith("output="))
    result = trainer(*command, advised)
    assert result["top1_mean"] == expected
    assert len(list(Path("runs").rglob("last.pt"))) == 2


@pytest.mark.parametrize(
    ("word", "advice"),
    [("fold=1", "`train fold=K` runs just one"), ("resume=folds", "same output= continues")],
)
def test_a_setting_for_one_run_is_answered_with_the_way_to_do_it(trainer, photos, word, advice):
    with pytest.raises(UserError, match=advice):
        trainer("kfold", f"data.root={photos}", word)
