"""Functions that the tests run on every rank."""

import torch
import torch.distributed as dist

from trainer.models.output import as_output
from trainer.parallel.towers import reassembled
from trainer.system.hardware import Runtime
from trainer.training import learner as learner_module
from trainer.training.learner import Learner
from trainer.training.loop import train_rank

FP32 = Runtime(torch.device("cpu"), "fp32")


def batch(step, mesh, crop=64, dtype=torch.float64):
    random = torch.Generator().manual_seed(step)
    images = 30 * torch.randn(4, 3, crop, crop, generator=random, dtype=dtype)
    return images.chunk(mesh.data_size)[mesh.data_rank], torch.arange(4).chunk(mesh.data_size)[
        mesh.data_rank
    ]


def sample(tensors):
    """Large tensors are thinned by a prime stride, which still reaches every row and column."""
    return {
        name: each.flatten()[:: 1 if each.numel() < 1e6 else 101].clone()
        for name, each in tensors.items()
    }


def three_steps_in_float64(mesh, config):
    place = learner_module.place
    learner_module.place = lambda model, device: place(model.double(), device)
    learner = Learner(config, 5, FP32, mesh, {})
    learner_module.place = place
    with torch.no_grad():
        logits = torch.cat(mesh.gather(as_output(learner.model(batch(0, mesh)[0])).logits))
    gradients = []

    def note_gradients(*_):
        own = {name: each.grad for name, each in learner.model.named_parameters()}
        gradients.append(sample(reassembled(own, mesh)))

    hook = learner.updater.optimizer.register_step_pre_hook(note_gradients)
    losses = []
    for step in range(3):
        if step == 1:
            hook.remove()
        losses.append(sum(mesh.gather(learner.step(*batch(step, mesh), step, 1e-4))))
    state = learner.state_dict()
    return (
        logits,
        gradients,
        losses,
        sample(state["model"]),
        sample(state["optimizer"]["momentum_buffer"]),
    )


def with_and_without_clipping(mesh, configs):
    return [three_steps_in_float64(mesh, config) for config in configs]


def traffic(mesh, config):
    """Values that this tower sends for each image, and how many weights and momenta it holds."""
    learner, sent, all_gather = Learner(config, 1000, FP32, mesh, {}), [], dist.all_gather
    dist.all_gather = lambda out, mine, group: (
        sent.append(mine.numel() // 4) or all_gather(out, mine, group)
    )
    learner.step(*batch(0, mesh, 224, torch.float32), 0, 0)
    dist.all_gather = all_gather
    held = learner.model.parameters(), learner.updater.buffers["momentum_buffer"].values()
    return sent, [sum(each.numel() for each in tensors) for tensors in held]


def one_step_of_each(mesh, configs):
    return [
        Learner(each, 5, FP32, mesh, {}).step(*batch(0, mesh, dtype=torch.float32), 0, 0.01)
        for each in configs
    ]


def overflow_on_one_tower(mesh, config):
    learner = Learner(config, 5, FP32, mesh, {})
    learner.scaler = torch.amp.GradScaler("cpu", init_scale=4.0)
    weight = learner.model.conv1.conv.weight
    before = weight.detach().clone()
    if mesh.tower:
        weight.register_hook(lambda grad: grad * torch.inf)
    learner.step(*batch(0, mesh, dtype=torch.float32), 0, 0.01)
    return torch.equal(weight, before), learner.scaler.get_scale()


def all_reduces_in_a_step(mesh, config):
    learner, calls = Learner(config, 5, FP32, mesh, {}), []

    def hook(_, bucket):
        calls.append(bucket.buffer().numel())
        return (
            dist.all_reduce(bucket.buffer(), async_op=True)
            .get_future()
            .then(lambda done: done.value()[0])
        )

    learner.wrapped.register_comm_hook(None, hook)
    learner.step(torch.randn(4, 3, 32, 32), torch.arange(4), 0, 0.01)
    return sum(calls) / sum(each.numel() for each in learner.model.parameters())


def faulty(mesh, job, fault):
    step = Learner.step

    def failing(self, images, labels, number, lr):
        if mesh.rank == 1 and number == 2:
            if fault == "raise":
                raise ZeroDivisionError("only on rank 1")
            images = images * torch.nan
        return step(self, images, labels, number, lr)

    Learner.step = failing
    return train_rank(mesh, job)
