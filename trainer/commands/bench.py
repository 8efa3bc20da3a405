import itertools
import resource
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

import torch

from trainer.config.commands.bench import BenchConfig
from trainer.data.loading.feed import training_batches
from trainer.data.loading.source import open_source
from trainer.data.transforms.colour import TrainingInput
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.parallel.launch import Launcher
from trainer.parallel.mesh import Mesh
from trainer.system.console import show
from trainer.system.errors import UserError
from trainer.system.hardware import choose_runtime, tune_process
from trainer.training.learner import Learner
from trainer.training.memory import check_host_memory, explaining_out_of_memory
from trainer.training.setup import Job, checked_splits, fresh_start, resolved

# Relative to a training step, a forward pass costs about this much.
VALIDATION_COST = 1 / 3


def run(config: BenchConfig) -> None:
    if (config.devices or 1) > 1 or config.parallel == "split":
        raise UserError("bench times one device; give it one device's share of batch_size")
    launcher, runtime = Launcher(config.device, 1), choose_runtime(config.device, config.precision)
    splits = checked_splits(config, launcher)
    start = fresh_start(config, splits.train)
    settings = resolved(config, start["preprocessing"]["crop"], len(splits.train), launcher)
    job, batch = Job(settings, splits, start), config.batch_size
    sampler = job.sampler
    tune_process(runtime)
    with (
        open_source(splits.train, config.data, runtime.device) as source,
        explaining_out_of_memory(config),
    ):
        epochs = (sampler.requests(epoch * sampler.steps_per_epoch) for epoch in itertools.count())
        batches = source.batches(splits.train, itertools.chain.from_iterable(epochs))
        loader_rate = batch * _per_second(batches, config.seconds, lambda: None)
        # The last step's batch has the full crop, whatever size the run starts at.
        pixels, labels, draws, *_ = next(
            training_batches(source, splits.train, sampler, sampler.steps - 1)
        )
        preprocessing = Preprocessing(**start["preprocessing"])
        to_input = TrainingInput(
            preprocessing, config.augment, start["colour_axes"], runtime.device
        )
        images = to_input(pixels, draws).normalized()
        learner = Learner(settings, len(splits.train.classes), runtime, Mesh(), start["model"])
        check_host_memory(learner, sampler.crop, 1)
        steps = (learner.step(images, labels, step, 0) for step in itertools.count())
        step_rate = batch * _per_second(steps, config.seconds, runtime.synchronize)

    sampled = range(0, sampler.steps, max(1, sampler.steps // 1000))
    area = sum((sampler.crop_at(step) / sampler.crop) ** 2 for step in sampled) / len(sampled)
    trained, scored = sampler.steps * batch, config.epochs * len(splits.val)
    loading = (trained + scored) / loader_rate
    computing = (trained * area + scored * VALIDATION_COST) / step_rate
    # On a CPU the two share the cores; a GPU works while the next batch loads.
    seconds = loading + computing if runtime.device.type == "cpu" else max(loading, computing)
    limit, memory = "loader" if loader_rate < step_rate else "step", _peak_bytes(runtime.device)
    result = {
        "loader_images_per_second": loader_rate,
        "step_images_per_second": step_rate,
        "peak_memory_bytes": memory,
        "limit": limit,
        "run_seconds": seconds,
    }
    lines = [
        f"loader       {loader_rate:,.0f} img/s, {source.description}",
        f"step         {step_rate:,.1f} img/s on {runtime.describe()}, batch {batch}",
        f"peak memory  {memory / 1e9:.1f} GB",
        f"limit        the {limit}" + ("; `trainer pack` will help" if limit == "loader" else ""),
        f"run time     about {timedelta(seconds=round(seconds))} for {config.epochs} epochs",
    ]
    show(result, lines, config.json)


def _per_second(work: Iterator[object], seconds: float, finish: Callable[[], None]) -> float:
    for _ in range(2):  # start workers, pick kernels, compile
        next(work)
    finish()
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        next(work)
        count += 1
    finish()
    return count / (time.perf_counter() - start)


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
