"""One rank's part in a run: its device, its network, its batches, and then the loop."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

from trainer.data.loading.source import BatchSource
from trainer.gpu.decoding.source import open_source, wants_gpu_decoding
from trainer.gpu.execution import SEARCH_FROM_IMAGES, Ladder, candidates
from trainer.parallel.mesh import Mesh
from trainer.system.console import say
from trainer.system.hardware import Runtime, choose_runtime, own_random_state, tuned
from trainer.system.processes import on_stop_signal
from trainer.training import run_folder
from trainer.training.learner import Learner
from trainer.training.loop import Loop
from trainer.training.memory import check_host_memory, explaining_out_of_memory
from trainer.training.monitor import monitoring
from trainer.training.opening import announce
from trainer.training.setup import Job
from trainer.training.startup_check import checked_decoding, checked_execution
from trainer.training.state import Progress

# The crop at which a run's work is counted.
USUAL_CROP = 224


def train_rank(mesh: Mesh, job: Job) -> Progress:
    progress, signals = job.progress(), list[int]()
    with (
        ready_to_train(job, mesh) as (learner, source),
        on_stop_signal(signals.append),
        run_folder.BackgroundSaver(job.folder) as saver,
    ):
        announce(job, progress.step, learner.ladder.current, source)
        if mesh.is_leader:
            run_folder.write_config(job.folder, job.config)
        with monitoring(job, progress, source.device, mesh.is_leader) as monitor:
            Loop(job, learner, source, monitor, saver, progress, signals).run()
    return progress


@contextmanager
def ready_to_train(job: Job, mesh: Mesh) -> Iterator[tuple[Learner, BatchSource]]:
    config = job.config
    runtime = choose_runtime(config.device, config.precision)
    work = _work(job, mesh)
    with ExitStack() as stack:
        stack.enter_context(explaining_out_of_memory(config))
        stack.enter_context(tuned(runtime, config.deterministic, work >= SEARCH_FROM_IMAGES))
        stack.enter_context(own_random_state(runtime.device))
        source = stack.enter_context(_checked_source(job, runtime, mesh))
        learner = stack.enter_context(closing(Learner(job.blueprint, runtime, mesh, job.initial)))
        if job.saved:
            learner.restore(job.saved)
        # The whole network's weights and momentum are not needed again.
        job.initial, job.saved = {}, None
        check_host_memory(learner, job.sampler.crop)
        images = -(-config.batch // mesh.data_size)
        one_pass = -(-images // config.accumulate)
        executions = candidates(config, runtime, learner.model, one_pass, work)
        check = partial(checked_execution, job.blueprint, runtime, images)
        learner.follow(Ladder(executions, mesh, check))
        yield learner, source


def _work(job: Job, mesh: Mesh) -> float:
    """The images that this rank trains on at each crop size, counted at the usual crop.

    It is the whole run's, so that a resumed run chooses as an unbroken one does.
    """
    sampler = job.sampler
    sizes = {sampler.crop_at(sampler.steps * tenth // 10) for tenth in range(10)}
    images = sampler.steps * sampler.batch_size / mesh.data_size
    return images * (sampler.crop / USUAL_CROP) ** 2 / len(sizes)


@contextmanager
def _checked_source(job: Job, runtime: Runtime, mesh: Mesh) -> Iterator[BatchSource]:
    train, data, fault = job.splits.train, job.config.data, None
    if wants_gpu_decoding(train, data, runtime.device):
        fault = checked_decoding(train, job.sampler, runtime.device)
    if fault := mesh.first_fault(fault):
        say(f"warning: not decoding on the GPU: {fault}; decoding on the CPU")
        data = replace(data, decode="cpu")
    with open_source(train, data, runtime.device) as source:
        yield source
