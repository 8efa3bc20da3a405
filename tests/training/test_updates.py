import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.learners import inputs_for, learner_for
from tests.runs import SMALL, settings
from trainer.data.transforms.targets import Targets
from trainer.models.output import Output
from trainer.ops.products import fast_products
from trainer.training.loss import Objective
from trainer.training.optimizers import Updater, muon
from trainer.training.schedule import lr_factor
from trainer.training.stepper import Stepper

RATES = [0.1, 0.1, 0.1, 0.01, 0.01, 0.001]


def updated(optimizer):
    """A weight and the gradients that it was given, after a step at each of `RATES`."""
    layer, gradients = nn.Linear(1, 1, bias=False).double(), np.random.default_rng(0).normal(size=6)
    layer.weight.data.fill_(2)
    updater = Updater(layer, settings(f"optimizer={optimizer}", "optimizer.lr=1").optimizer)
    for lr, gradient in zip(RATES, gradients, strict=True):
        layer.weight.grad = torch.full_like(layer.weight, gradient)
        updater.set_lr_factor(lr)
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


def test_adamw_follows_the_papers_algorithm():
    (got, steps), w, mean, square = updated("adamw"), 2, 0, 0
    for count, (lr, gradient) in enumerate(steps, 1):
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.999 * square + 0.001 * gradient**2
        direction = mean / (1 - 0.9**count) / (math.sqrt(square / (1 - 0.999**count)) + 1e-8)
        w -= lr * (direction + 0.05 * w)
    assert got == pytest.approx(w, abs=1e-9)


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_muon_equals_torchs_on_kernels_and_sgd_on_the_rest(layout):
    torch.manual_seed(0)
    shapes = (8, 32, 3), (8, 32, 3), (8, 64, 1), (3, 16, 5)
    model = nn.Sequential(*(nn.Conv2d(*shape) for shape in shapes)).to(memory_format=layout)
    words = "optimizer=muon", "optimizer.lr=0.1", "optimizer.muon_decay=0.2"
    updater = Updater(model, settings(*words).optimizer)
    kernels = [layer.weight.detach().flatten(1).clone() for layer in model]
    biases = [layer.bias.detach().clone() for layer in model]
    starts = [kernel.clone() for kernel in kernels]
    torchs = torch.optim.Muon(kernels, lr=0.015, weight_decay=0.2)
    sgd = torch.optim.SGD(biases, lr=0.05, momentum=0.9, nesterov=True)
    updater.set_lr_factor(0.5)
    for _ in range(3):
        for layer, kernel, bias in zip(model, kernels, biases, strict=True):
            layer.weight.grad, layer.bias.grad = map(torch.randn_like, (layer.weight, layer.bias))
            kernel.grad, bias.grad = layer.weight.grad.flatten(1).clone(), layer.bias.grad.clone()
        for optimizer in (updater.optimizer, torchs, sgd):
            optimizer.step()
    for layer, kernel, bias, start in zip(model, kernels, biases, starts, strict=True):
        # torch iterates in bf16.
        assert (layer.weight.flatten(1) - kernel).norm() < 0.03 * (kernel - start).norm()
        torch.testing.assert_close(layer.bias.detach(), bias)


def test_an_extended_run_warms_up_and_anneals_again():
    schedule = settings().schedule
    again = [lr_factor(schedule, step, 1300, 10, [], start=300) for step in range(300, 1300)]
    assert again == [lr_factor(schedule, step, 1000, 10, []) for step in range(1000)]
    short = [lr_factor(schedule, step, 400, 10, [], start=300) for step in range(300, 400)]
    assert short[:6] == [0.2, 0.4, 0.6, 0.8, 1, 1]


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
    return learner_for(settings("batch_size=4", "optimizer.lr=1", *words), classes)


def change_in_one_step(each, crop=32):
    before = {name: value.clone() for name, value in each.model.named_parameters()}
    losses = Stepper(each)(inputs_for(each, 0, crop), 0, 1.0)[1:]
    return losses, {
        name: value.detach() - before[name].detach()
        for name, value in each.model.named_parameters()
    }


def test_the_loss_is_main_plus_weighted_aux_and_trains_every_weight():
    each = learner("model.dropout=0", "optimizer.weight_decay=0")
    images, (labels, *_) = each.augmenter(*inputs_for(each))
    with fast_products(labels.device):  # so that both passes round alike
        logits, aux = each.model(images.normalized())
    main, first, second = (F.cross_entropy(head, labels).item() for head in (logits, *aux))
    losses, changes = change_in_one_step(each)
    assert losses.tolist() == pytest.approx([main + 0.3 * (first + second), main, first, second])
    assert [name for name, change in changes.items() if not change.any()] == []


def test_mixed_taught_and_balanced_losses_follow_their_formulas():
    torch.manual_seed(0)
    logits, taught = torch.randn(4, 3).double(), torch.rand(4, 3).double().softmax(1)
    labels, partners = torch.tensor([0, 2, 1, -100]), torch.tensor([2, 0, -100, 1])
    share, counts = torch.tensor([0.7, 0.4, 1, 1]).double(), torch.tensor([50.0, 5, 1]).double()
    config = settings("loss.label_smoothing=0.1").loss
    right, total, _ = Objective(config, counts)(
        Output(logits), Targets(labels, partners, share), taught
    )
    soft = torch.tensor([[0.7, 0, 0.3], [0.6, 0, 0.4], [0, 1, 0]]).double()
    odds = logits[:3].exp() * counts.sqrt()
    own = -((0.9 * soft + 0.1 / 3) * (odds / odds.sum(1, keepdim=True)).log()).sum()
    divergence = (taught * (taught / (logits / 2).softmax(1)).log())[:3].sum()
    assert float(total) == pytest.approx(float(0.3 * own + 0.7 * 4 * divergence))
    assert float(right) == pytest.approx(float(soft.gather(1, logits[:3].argmax(1, True)).sum()))


@pytest.mark.parametrize("name", ["each_image", "mean"])
def test_a_registered_loss_may_return_either_form(name):
    ours, theirs = (change_in_one_step(learner(*SMALL, *more)) for more in ([], [f"loss={name}"]))
    torch.testing.assert_close(ours, theirs)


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
        Stepper(each)(inputs_for(each), step, 0.01)
        live = each.model.state_dict()
        expected = {name: decay * expected[name] + (1 - decay) * live[name] for name in names}
    state = SimpleNamespace(**each.state_dict())
    torch.testing.assert_close({name: state.model[name] for name in names}, expected)
    torch.testing.assert_close(state.live_model, dict(live))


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


@pytest.mark.parametrize("seed", range(3))
def test_alexnet_leaves_chance_at_its_default_rate(seed):
    each = learner("model=alexnet", "batch_size=10", f"seed={seed}", classes=10)
    patterns = F.interpolate(torch.randn(10, 3, 4, 4), 64).permute(0, 2, 3, 1)
    lr = each.config.recipe.lr * 10 / each.config.recipe.batch_size
    losses = []
    for step in range(15):
        pixels = 115 + 58 * (patterns + 0.1 * torch.randn(10, 64, 64, 3))
        inputs = inputs_for(each, crop=64)._replace(
            pixels=pixels.contiguous(), labels=torch.arange(10)
        )
        losses.append(Stepper(each)(inputs, step, lr)[2])
    assert losses[0] == pytest.approx(math.log(10), abs=0.1)
    assert losses[-1] < 0.9 * math.log(10)


@pytest.mark.parametrize("rank", [1, 4, 64])
def test_muon_on_the_gram_matrix_equals_the_plain_iteration_in_float64(rank):
    torch.manual_seed(rank)
    matrices = torch.randn(2, 64, rank) * torch.logspace(0, -4, rank) @ torch.randn(2, rank, 576)
    matrices /= matrices.norm(dim=(1, 2), keepdim=True)
    expected = muon._iterate(matrices.double())
    assert (muon._iterate_on_gram(matrices) - expected).norm() < 0.01 * expected.norm()
