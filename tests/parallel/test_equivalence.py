import shutil
from pathlib import Path

import pytest
import torch

from tests.parallel import ranks
from tests.runs import SMALL, TINY, load, metrics, settings
from trainer import cli
from trainer.parallel.launch import Launcher
from trainer.parallel.mesh import Mesh

ALEXNET = "model=alexnet", "model.dropout=0", "batch_size=4", "optimizer.lr=1e-4"


@pytest.fixture(scope="module")
def one_process():
    clipped_muon = "clip_norm=1", "optimizer=muon", "optimizer.muon_lr=1e-4"
    configs = [settings(*ALEXNET), settings(*ALEXNET, *clipped_muon)]
    plain, clipped = results = ranks.with_and_without_clipping(Mesh(), configs)
    assert plain[1][0]["fc8.weight"].norm() > 2 * clipped[1][0]["fc8.weight"].norm()
    return configs, results


@pytest.mark.parametrize(("devices", "towers"), [(2, 1), (2, 2), (4, 2)])
def test_every_placement_matches_one_process_in_float64(one_process, devices, towers):
    configs, expected = one_process
    got = Launcher("cpu", devices, towers).run(ranks.with_and_without_clipping, configs)
    torch.testing.assert_close(got, expected, rtol=1e-9, atol=1e-9)


def test_the_split_trains_its_ablations_talks_only_where_the_paper_does_and_skips_together():
    changes = (
        ["model.activation=tanh", "model.norm=batch", "model.pool=average", "average=0.9"],
        ["model.activation=sigmoid", "model.norm=none", "model.pool_overlap=false"],
    )
    configs = [settings(*ALEXNET, *each) for each in changes]
    losses, (sent, held), overflow = Launcher("cpu", 2, 2).run(
        ranks.everything_under_the_split, configs, settings(*ALEXNET)
    )
    torch.testing.assert_close(
        losses, ranks.one_step_of_each(Mesh(), configs), rtol=1e-4, atol=1e-4
    )
    before = [128 * 13 * 13, 128 * 6 * 6, 2048]  # conv3, fc6, fc7
    assert sent == [*before, 1000, *before[::-1]]
    assert held == [(60_965_224 - 1000) // 2 + 1000] * 2
    assert overflow == (True, 2)


def test_ddp_exchanges_each_gradient_once_stays_bit_equal_and_falls_back_together():
    googlenet = settings("accumulate=2", "batch_size=8")
    small = settings(*SMALL, "batch_size=4", "optimizer=muon", "model.options.spare=true")
    exchanges, weights, fallen_back = Launcher("cpu", 2).run(
        ranks.everything_under_ddp, googlenet, small
    )
    assert exchanges == (1, 0)
    for replicas in weights:
        torch.testing.assert_close(*replicas, rtol=0, atol=0)
    torch.testing.assert_close(*fallen_back, rtol=0, atol=0)
    assert fallen_back[0][0]


@pytest.mark.parametrize("images", [7, 1])
def test_a_checkpoint_scores_the_same_on_any_number_of_ranks(trainer, finished_run, photos, images):
    shutil.copytree(photos / "val", "set/val")
    for path in sorted(Path("set").rglob("*.jpg"))[images:]:
        path.unlink()
    command = "eval", f"checkpoint={finished_run}", "data.root=set", "device=cpu", "data.workers=0"
    one, *others = (
        trainer(*command, "crops=10", "batch_size=20", f"devices={n}") for n in (1, 2, 3)
    )
    assert one["images"] == images
    assert others == [one, one]


def test_ranks_see_the_same_samples_at_the_same_rate_in_a_sweep(photos):
    plain = "model.norm=none", "model.dropout=0", "loss.aux_weight=0"
    cli.run(["-m", *TINY, *plain, f"data.root={photos}", "devices=1,2", "output=sweep"])
    assert [(line["step"], line["lr"]) for line in metrics("sweep/0")] == [
        (line["step"], line["lr"]) for line in metrics("sweep/1")
    ]
    torch.testing.assert_close(
        load("sweep/0")["model"], load("sweep/1")["model"], rtol=1e-3, atol=1e-4
    )
    assert len(list(Path("sweep/1/tensorboard").iterdir())) == 1
