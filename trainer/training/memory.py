"""Running out of memory: one line that says how to keep the same batch in less of it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from trainer.config.commands.train import TrainConfig
from trainer.system.environment import local_world_size
from trainer.system.errors import OutOfMemory, UserError, is_out_of_memory
from trainer.system.host_memory import available_host_memory
from trainer.training.learner import Learner
from trainer.training.resume import resume_command
from trainer.weights.checkpoint import LAST

# No network here keeps more than this for each input pixel.
_MOST_BYTES_PER_PIXEL = 5000
# Peak use over the activations saved for the backward pass.
_OVERHEAD = 1.3


def _advice(config: TrainConfig, factor: int) -> str:
    passes = config.accumulate * factor
    advice = f"accumulate={passes} keeps batch_size={config.batch} in {passes} smaller passes"
    if config.output and Path(config.output, LAST).exists():
        return f"{advice}: {resume_command(config, f'accumulate={passes}')}"
    return advice


@contextmanager
def explaining_out_of_memory(config: TrainConfig) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise OutOfMemory("out of memory", _advice(config, 2)) from None
        raise


def check_host_memory(learner: Learner, crop: int) -> None:
    """Linux kills a process that outgrows memory without a word, so on a CPU look first."""
    config, available = learner.config, available_host_memory()
    images = config.batch / learner.mesh.data_size / config.accumulate
    # The same on every rank, because under the split the trial below is a collective.
    budget = learner.mesh.min(available // local_world_size())
    if learner.runtime.device.type != "cpu" or images * crop**2 * _MOST_BYTES_PER_PIXEL < budget:
        return
    needed = _OVERHEAD * images * _saved_bytes_per_image(learner, crop)
    if needed > budget:
        factor = 2 ** math.ceil(math.log2(needed / budget))
        sizes = f"about {needed / 1e9:.0f} GB of memory and {budget / 1e9:.0f} GB are free"
        raise UserError(f"a step needs {sizes}", _advice(config, factor))


def _saved_bytes_per_image(learner: Learner, crop: int) -> float:
    def saved(images: int) -> int:
        storages: dict[int, int] = {}

        def note(tensor: Tensor) -> Tensor:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        batch = torch.zeros(images, crop, crop, 3).permute(0, 3, 1, 2)
        statistics = {name: buffer.clone() for name, buffer in learner.model.named_buffers()}
        with (
            torch.autograd.graph.saved_tensors_hooks(note, lambda x: x),
            learner.runtime.autocast(),
        ):
            torch.func.functional_call(learner.model, statistics, batch)
        return sum(storages.values())

    return saved(3) - saved(2)
