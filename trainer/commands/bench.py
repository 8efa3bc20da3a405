import itertools
import resource
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

import torch

from trainer.commands import Result
from trainer.config.commands.bench import BenchConfig
from trainer.data.loading.feed import TrainingBatch, training_batches
from trainer.data.loading.source import BatchSource
from trainer.gpu.decoding.source import GpuSource, open_source
from trainer.parallel.mesh import Mesh
from trainer.system.errors import UserError
from trainer.system.hardware import Runtime
from trainer.training.monitor import mean_area, validation_cost
from trainer.training.rank import ready_to_train
from trainer.training.setup import PreparedRun, new_run


def run(config: BenchConfig) -> Result:
    if (config.devices or 1) > 1 or config.parallel == "split":
        raise UserError("bench times one device", "give it one device's share of batch_size")
    if not config.epochs:
        raise UserError("bench times training steps, and epochs=0 has none")
    prepared, _ = new_run(replace(config, devices=1), fits_head=False)
    train, data, batch = prepared.splits.train, prepared.config.data, prepared.config.batch
    with ready_to_train(prepared, Mesh()) as (stepper, source):
        learner = stepper.learner
        runtime = learner.runtime
        rates = {source.description: _loader_rate(prepared, source, runtime, config.seconds)}
        loader_rate = rates[source.description]
        if isinstance(source, GpuSource):
            with open_source(train, replace(data, decode="cpu"), runtime.device) as other:
                rates[other.description] = _loader_rate(prepared, other, runtime, config.seconds)
        # The last step's batch has the full crop, whatever size the run starts at.
        last = next(training_batches(source, train, prepared.sampler, prepared.sampler.steps - 1))
        inputs = learner.inputs(last._replace(pixels=last.pixels.clone()), 0)
        steps = (stepper(inputs, step, 0) for step in itertools.count())
        step_rate = batch * _per_second(steps, config.seconds, runtime)
        execution = stepper.execution.describe()

    seconds = _run_seconds(prepared, runtime, loader_rate, step_rate)
    limit, memory = "loader" if loader_rate < step_rate else "step", _peak_bytes(runtime.device)
    result = {
        "loader_images_per_second": loader_rate,
        "sources": rates,
        "step_images_per_second": step_rate,
        "execution": execution,
        "peak_memory_bytes": memory,
        "limit": limit,
        "run_seconds": seconds,
    }
    advice = "; `trainer pack` will help" if limit == "loader" and train.storage != "pack" else ""
    run_time = timedelta(seconds=round(seconds))
    lines = [
        *(f"loader       {rate:,.0f} img/s, {name}" for name, rate in rates.items()),
        f"step         {step_rate:,.1f} img/s on {runtime.describe()}, batch {batch}, {execution}",
        f"peak memory  {memory / 1e9:.1f} GB",
        f"limit        the {limit}{advice}",
        f"run time     about {run_time} for {prepared.config.epochs} epochs",
    ]
    return Result(result, lines)


def _loader_rate(
    prepared: PreparedRun, source: BatchSource, runtime: Runtime, seconds: float
) -> float:
    sampler = prepared.sampler

    def batches() -> Iterator[TrainingBatch]:
        """As in a run, each epoch starts to load before the one before has been used up."""
        starts = itertools.count(0, sampler.steps_per_epoch)
        epochs = (
            training_batches(source, prepared.splits.train, sampler, start) for start in starts
        )
        for epoch, _ in itertools.pairwise(epochs):
            yield from epoch

    return sampler.batch_size * _per_second(batches(), seconds, runtime)


def _per_second(work: Iterator[object], seconds: float, runtime: Runtime) -> float:
    for _ in range(2):  # start workers, pick kernels, compile
        next(work)
    runtime.synchronize()
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        next(work)
        count += 1
    runtime.synchronize()
    return count / (time.perf_counter() - start)


def _run_seconds(
    prepared: PreparedRun, runtime: Runtime, loader_rate: float, step_rate: float
) -> float:
    config, sampler = prepared.config, prepared.sampler
    trained = sampler.steps * config.batch
    validations = -(-config.epochs // config.eval_every)
    loading = (trained + len(prepared.splits.val)) / loader_rate
    computing = (trained * mean_area(sampler) + validations * validation_cost(prepared)) / step_rate
    # On a CPU the two share the cores; a GPU works while the next batch loads.
    return loading + computing if runtime.device.type == "cpu" else max(loading, computing)


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)  # a graph's pool is reserved, not allocated
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
