"""Proving, before a run relies on it, that the GPU crops as the CPU does."""

from dataclasses import replace

import numpy as np
import torch

from trainer.data.index import Index
from trainer.data.loading.loader import BatchRequest, Loader
from trainer.data.loading.source import CpuSource
from trainer.data.sampler import Sampler
from trainer.data.transforms.crops import DRAWS, TrainingCrop
from trainer.gpu.decoding.source import GpuSource
from trainer.system.errors import UserError

IMAGES = 8
# The mean over one image, in levels of 255. Photos differ by about 0.4, and noise by more.
LARGEST_DIFFERENCE = 8


def gpu_decoding_fault(index: Index, sampler: Sampler, device: torch.device) -> str | None:
    """What went wrong when a few of the pack's records were cropped on `device`, or None."""
    rows = index.spaced(IMAGES)
    draws = np.random.default_rng(0).random((len(rows), DRAWS))
    crop = sampler.transform_at(0)
    # Crops grow during a run, and each size has kernels of its own.
    sizes = {sampler.crop_at(step) for step in (0, sampler.steps - 1)}
    crops: list[TrainingCrop] = [replace(crop, size=size) for size in sorted(sizes)]
    # A few boxes may all take the direct route, so one batch is made to take the other.
    crops.append(replace(crops[-1], interpolation="bicubic"))
    requests = [BatchRequest(rows, crop, draws) for crop in crops]
    with Loader(0) as loader:
        on_cpu = CpuSource(loader, torch.device("cpu")).batches(index, requests)
        expected = [batch.pixels.numpy().astype(np.int16) for batch in on_cpu]
        try:
            on_gpu = GpuSource(loader, device).batches(index, requests)
            got = [batch.pixels.cpu().numpy() for batch in on_gpu]
        except UserError:
            raise
        except Exception as error:  # Triton, its compiler and CUDA each have their own
            lines = str(error).strip().splitlines() or [""]
            # CUDA gives the cause first and then hints; Triton's compiler quotes the source first.
            reason = lines[0] if isinstance(error, RuntimeError) else lines[-1]
            return f"the decoding kernels failed ({type(error).__name__}: {reason})"
    worst = max(abs(a - b).mean((1, 2, 3)).max() for a, b in zip(expected, got, strict=True))
    if worst > LARGEST_DIFFERENCE:
        return f"a crop decoded on the GPU differs from the CPU's by {worst:.1f} levels of 255"
    return None
