import statistics
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.photos import snapshot, tinted, write, write_classes
from tests.runs import TINY, load, metrics, settings
from trainer.data.splits import open_splits


def test_folds_are_stratified_seeded_and_kept_from_the_run():
    write_classes(Path("set"), ["a"], 20)
    write_classes(Path("set"), ["b"], 9)
    data, tested = settings("data.root=set").data, []
    for fold in range(4):
        splits = open_splits(data, 4, fold)
        names = [each.names() for each in (splits.train, splits.val, splits.test)]
        assert len({name for part in names for name in part}) == sum(map(len, names)) == 29
        assert np.bincount(splits.test.labels).tolist() in ([5, 2], [5, 3])
        tested += names[2]
    assert len(set(tested)) == 29
    assert open_splits(data, 4, 0, seed=1).test.names() != open_splits(data, 4, 0).test.names()


def test_kfold_reports_each_fold_and_resumes(trainer, photos):
    command = "kfold", *TINY, "epochs=1", f"data.root={photos}", "folds=2", "output=folds"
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
        *TINY,
        "epochs=1",
        "data.root=set",
        "augment=alexnet",
        "folds=2",
        "fold=0",
        "augment.normalize=mean_image",
    )
    trainer(*command, "output=before")
    for name in open_splits(settings("data.root=set").data, 2, 0).test.names():
        write(Path("set", name), tinted(4, 0))
    trainer(*command, "output=after")
    for key in ("model", "colour_axes"):
        torch.testing.assert_close(load("before")[key], load("after")[key], rtol=0, atol=0)
    assert metrics("before")[0]["val_loss"] == metrics("after")[0]["val_loss"]
