"""Functions that the tests run on every rank."""

from dataclasses import replace

import torch
import torch.distributed as dist

from tests.learners import inputs_for, learner_for
from trainer.gpu.execution import PLAIN, Execution
from trainer.models.output import as_output
from trainer.parallel.towers import reassembled
from trainer.training.rank import train_rank
from trainer.training.stepper import Stepper, build_step, ready_stepper


def batch(learner, step=0, crop=64):
    """This rank's share of four images."""
    mesh = learner.mesh
    whole = inputs_for(learner, step, crop, images=4)
    return type(whole)(*(part.chunk(mesh.data_size)[mesh.data_rank] for part in whole))


def sample(tensors):
    """Large tensors are thinned by a prime stride, which still reaches every row and column."""
    return {
        name: each.flatten()[:: 1 if each.numel() < 1e6 else 101].clone()
        for name, each in tensors.items()
    }


def three_steps_in_float64(mesh, config):
    learner = learner_for(config, mesh=mesh, dtype=torch.float64)
    with torch.no_grad():
        images = learner.augmenter(*batch(learner))[0].normalized()
        logits = torch.cat(mesh.gather(as_output(learner.model(images)).logits))
    gradients = []

    def note_gradients(*_):
        own = {name: each.grad for name, each in learner.model.named_parameters()}
        gradients.append(sample(reassembled(own, mesh)))

    hook = learner.updater.optimizer.register_step_pre_hook(note_gradients)
    stepper, losses = Stepper(learner), []
    for step in range(3):
        if step == 1:
            hook.remove()
        losses.append(sum(mesh.gather(stepper(batch(learner, step), step, 1))))
    state = learner.state_dict()
    buffers = {kind: sample(values) for kind, values in state["optimizer"].items()}
    return logits, gradients, losses, sample(state["model"]), buffers


def with_and_without_clipping(mesh, configs):
    return [three_steps_in_float64(mesh, config) for config in configs]


def traffic(mesh, config):
    """Values that this tower sends for each image, and how many weights and momenta it holds."""
    learner, sent, all_gather = learner_for(config, 1000, mesh), [], dist.all_gather
    dist.all_gather = lambda out, mine, group: (
        sent.append(mine.numel() // 4) or all_gather(out, mine, group)
    )
    Stepper(learner)(batch(learner, crop=224), 0, 0)
    dist.all_gather = all_gather
    held = learner.model.parameters(), learner.updater.state_dict()["momentum_buffer"].values()
    return sent, [sum(each.numel() for each in tensors) for tensors in held]


def one_step_of_each(mesh, configs):
    learners = (learner_for(config, mesh=mesh) for config in configs)
    return [Stepper(learner)(batch(learner), 0, 1) for learner in learners]


def overflow_on_one_tower(mesh, config):
    learner = learner_for(config, mesh=mesh)
    learner.scaler = torch.amp.GradScaler("cpu", init_scale=4.0)
    weight = learner.model.conv1.conv.weight
    before = weight.detach().clone()
    if mesh.tower:
        weight.register_hook(lambda grad: grad * torch.inf)
    Stepper(learner)(batch(learner), 0, 1)
    return torch.equal(weight, before), learner.scaler.get_scale()


def exchanges_in_a_step(mesh, config):
    """How often each gradient is reduced, and how many broadcasts there are."""
    learner, sizes = learner_for(config, mesh=mesh), []
    inputs = inputs_for(learner, 0, 32, images=4)

    def hook(_, bucket):
        sizes.append(bucket.buffer().numel())
        reducing = dist.all_reduce(bucket.buffer(), async_op=True)
        return reducing.get_future().then(lambda done: done.value()[0])

    step = build_step(learner, PLAIN)
    step.no_sync.__self__.register_comm_hook(None, hook)
    with torch.profiler.profile() as trace:
        step(inputs)
    broadcasts = sum("broadcast" in event.name for event in trace.events())
    return sum(sizes) / sum(each.numel() for each in learner.model.parameters()), broadcasts


def weights_after_three_steps(mesh, config):
    learner = learner_for(config, mesh=mesh)
    stepper = Stepper(learner)
    for step in range(3):
        stepper(batch(learner, step, 32), step, 1)
    return mesh.gather([each.detach() for each in learner.model.parameters()])


def everything_under_the_split(mesh, ablations, plain):
    """One pair of ranks for three checks, since starting them takes longer than the checks."""
    return (
        one_step_of_each(mesh, ablations),
        traffic(mesh, plain),
        overflow_on_one_tower(mesh, plain),
    )


def faulty(mesh, run, fault):
    step = Stepper.__call__

    def failing(self, inputs, number, factor):
        if mesh.rank == 1 and number == 2:
            if fault == "raise":
                raise ZeroDivisionError("only on rank 1")
            inputs = inputs._replace(pixels=inputs.pixels * torch.nan)
        return step(self, inputs, number, factor)

    Stepper.__call__ = failing
    return train_rank(mesh, run)


def step_after_rank_1_fails_to_compile(mesh, config):
    def compiling(model, **_):
        if mesh.rank == 1:
            raise RuntimeError("no compiler on rank 1")
        return lambda images: model.module(images)

    torch.compile = compiling
    learner = learner_for(config, mesh=mesh)
    stepper = ready_stepper(learner, Execution(compiled=True), [32])
    stepper(batch(learner, 0, 32), 0, 1)
    return mesh.gather((stepper.execution == PLAIN, learner.model.head.weight.detach()))


def everything_under_ddp(mesh, googlenet, small):
    """One pair of ranks for four checks, since starting them takes longer than the checks."""
    exchanges = exchanges_in_a_step(mesh, googlenet)
    weights = weights_after_three_steps(mesh, small), step_in_bf16_without_nccl(mesh, small)
    return exchanges, weights, step_after_rank_1_fails_to_compile(mesh, small)


def step_in_bf16_without_nccl(mesh, config):
    torch.version.cuda = None  # as in a build of PyTorch for CPUs
    return weights_after_three_steps(mesh, replace(config, gradient_exchange="bf16"))
