import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.runs import settings
from trainer.ops.products import fast_products
from trainer.parallel.mesh import Mesh
from trainer.system.hardware import Runtime
from trainer.training.learner import Learner
from trainer.training.optimizers import Updater
from trainer.training.schedule import lr_factor

CPU = torch.device("cpu")
RATES = [0.1, 0.1, 0.1, 0.01, 0.01, 0.001]


def updated(optimizer):
    """A weight and the gradients that it was given, after a step at each of `RATES`."""
    layer, gradients = nn.Linear(1, 1, bias=False).double(), np.random.default_rng(0).normal(size=6)
    layer.weight.data.fill_(2)
    updater = Updater(layer, settings(f"optimizer={optimizer}").optimizer)
    for lr, gradient in zip(RATES, gradients, strict=True):
        layer.weight.grad = torch.full_like(layer.weight, gradient)
        updater.set_lr(lr)
        updater.optimizer.step()
    return layer.weight.item(), zip(RATES, gradients, strict=True)


def test_alexnets_update_follows_the_paper_across_a_rate_change():
    (got, steps), w, v = updated("sgd_alexnet"), 2, 0
    for lr, gradient in steps:
        v = 0.9 * v - 0.0005 * lr * w - lr * gradient
        w += v
    assert got == pytest.approx(w, abs=1e-12)
    assert updated("sgd")[0] != pytest.approx(w, abs=1e-3)


def test_rmsprop_follows_tensorflows_definition():
    (got, steps), w, square, momentum = updated("rmsprop"), 2, 1, 0
    for lr, gradient in steps:
        gradient += 5e-4 * w
        square = 0.9 * square + 0.1 * gradient**2
        momentum = 0.9 * momentum + lr * gradient / math.sqrt(square + 1)
        w -= momentum
    assert got == pytest.approx(w, abs=1e-12)


def test_cosine_warms_up_then_matches_torch():
    schedule = settings().schedule
    factors = [lr_factor(schedule, step, 1000, 10, []) for step in range(1000)]
    assert factors[:50] == pytest.approx(np.arange(1, 51) / 50)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    reference = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 950)
    for factor in factors[50:]:
        assert factor == pytest.approx(reference.get_last_lr()[0])
        optimizer.step()
        reference.step()


def test_step_and_plateau_schedules():
    step = settings("schedule=step").schedule
    assert [lr_factor(step, at, 999, 10, []) for at in (79, 80, 160)] == [1, 0.96, 0.96**2]
    plateau, top1 = (
        settings("schedule=plateau", "schedule.patience=2").schedule,
        [1, 2, 2, 1, 3] + [0] * 9,
    )
    factors = [lr_factor(plateau, 0, 999, 10, top1[:epochs]) for epochs in (3, 4, 6, 7, 9, 14)]
    assert factors == pytest.approx([1, 0.1, 0.1, 0.01, 0.001, 0.001])


def learner(*words, classes=5):
    return Learner(settings("batch_size=4", *words), classes, Runtime(CPU, "fp32"), Mesh(), {})


def batch(crop=32):
    torch.manual_seed(1)
    return torch.randn(4, crop, crop, 3).permute(0, 3, 1, 2), torch.arange(4)


def change_in_one_step(each, crop=32):
    before = {name: value.clone() for name, value in each.model.named_parameters()}
    losses = each.step(*batch(crop), 0, 1.0)
    return losses, {
        name: value.detach() - before[name].detach()
        for name, value in each.model.named_parameters()
    }


def test_the_loss_is_main_plus_weighted_aux_and_trains_every_weight():
    each, (images, labels) = learner("model.dropout=0", "optimizer.weight_decay=0"), batch()
    with fast_products(images.device):  # so that both passes round alike
        logits, aux = each.model(images)
    main, first, second = (F.cross_entropy(head, labels).item() for head in (logits, *aux))
    losses, changes = change_in_one_step(each)
    assert losses.tolist() == pytest.approx([main + 0.3 * (first + second), main, first, second])
    assert [name for name, change in changes.items() if not change.any()] == []


def test_aux_heads_are_not_built_at_weight_0():
    assert not [name for name in learner("loss.aux_weight=0").model.state_dict() if "aux" in name]


def test_accumulating_equals_one_pass_without_batchnorm():
    plain = "model.norm=none", "model.dropout=0"
    one, two = (change_in_one_step(learner(*plain, f"accumulate={count}")) for count in (1, 2))
    torch.testing.assert_close(one, two, rtol=1e-3, atol=1e-4)


def test_clipping_sets_the_gradients_norm():
    _, changes = change_in_one_step(learner("clip_norm=0.5", "optimizer.weight_decay=0"))
    assert float(nn.utils.get_total_norm(changes.values())) == pytest.approx(0.5, rel=1e-3)


def test_an_fp16_overflow_skips_the_step_and_is_no_failure():
    each = learner("clip_norm=1", "model.dropout=0")
    each.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)
    losses, changes = change_in_one_step(each)
    assert losses.isfinite().all()
    assert not any(change.any() for change in changes.values())
    each.scaler.update(1024.0)
    expected = change_in_one_step(learner("clip_norm=1", "model.dropout=0"))[1]
    torch.testing.assert_close(change_in_one_step(each)[1], expected, rtol=1e-4, atol=1e-6)


def test_the_average_is_what_gets_saved_as_the_model():
    each = learner("average=0.2")
    names = "fc.weight", "conv1.bn.running_mean"
    expected = {name: each.model.state_dict()[name].clone() for name in names}
    for step, decay in enumerate([1 / 10, 2 / 11, 0.2]):
        each.step(*batch(), step, 0.01)
        live = each.model.state_dict()
        expected = {name: decay * expected[name] + (1 - decay) * live[name] for name in names}
    state = each.state_dict()
    torch.testing.assert_close({name: state["model"][name] for name in names}, expected)
    torch.testing.assert_close(state["live_model"], dict(live))


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("alexnet", "activation=tanh norm=none pool_overlap=false towers=one"),
        ("alexnet", "activation=sigmoid norm=batch pool=average towers=full dropout=0"),
        ("googlenet", "activation=tanh norm=lrn pool_overlap=false bottleneck=false"),
        ("googlenet", "activation=sigmoid pool=average"),
        ("inceptionv2", "pool=average norm=none"),
        ("inceptionv3", "factorize=false pool=average norm=none"),
    ],
)
def test_every_ablation_trains_a_step(model, changes):
    words = (f"model.{each}" for each in changes.split())
    losses, changes = change_in_one_step(learner(f"model={model}", *words), crop=75)
    assert losses.isfinite().all()
    assert all(change.isfinite().all() for change in changes.values())
    assert all(change.any() for change in changes.values() if change.ndim > 1)


@pytest.mark.parametrize("model", ["alexnet", "googlenet"])
def test_a_step_never_reads_a_value_back_from_the_device(model):
    # The meta device has no values, so any read fails; so does a tensor left on the CPU.
    each = learner(
        f"model={model}", "optimizer=rmsprop", "clip_norm=1", "average=0.9", "accumulate=2"
    )
    each.model.to("meta")
    each.average.__init__(each.model, each.average.model.to("meta"), 0.9)
    each.updater = Updater(each.model, each.config.optimizer)
    assert each.step(*(part.to("meta") for part in batch(96)), 0, 0.1).is_meta


@pytest.mark.parametrize("seed", range(3))
def test_alexnet_leaves_chance_at_its_default_rate(seed):
    each = learner("model=alexnet", "batch_size=10", f"seed={seed}", classes=10)
    recipe, labels = each.config.recipe, torch.arange(10)
    patterns = F.interpolate(torch.randn(10, 3, 4, 4), 64)
    lr = recipe.lr * 10 / recipe.batch_size
    losses = [
        each.step(patterns + 0.1 * torch.randn(10, 3, 64, 64), labels, step, lr)[1]
        for step in range(15)
    ]
    assert losses[0] == pytest.approx(math.log(10), abs=0.1)
    assert losses[-1] < 0.9 * math.log(10)
