"""Time each augmentation on the device, beside GoogLeNet's forward and backward pass.

python scripts/augment_cost.py [--batch 256] [--crop 224]

On CUDA each augmentation uses its kernel and is replayed from a graph, as in training. Compare it
with the step that `trainer bench` reports. On a CPU the times are CPU time on one thread.
"""

import argparse
import statistics
import time
from dataclasses import replace
from functools import partial

import torch

from trainer.config.compose import compose
from trainer.data.transforms.augmenter import Augmenter
from trainer.data.transforms.crops import PCA
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.models.build import build_model
from trainer.models.output import as_output
from trainer.system.hardware import keep_freed_memory, place

SETTINGS = {"policy": "trivial", "flip": "any", "erase": 0.25, "mixup": 0.2, "cutmix": 1.0}
ROUNDS = 7


def graphed(function):
    function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()

    def replay():
        graph.replay()
        torch.cuda.synchronize()

    return replay


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--crop", type=int, default=224)
    arguments = parser.parse_args()
    batch, crop = arguments.batch, arguments.crop
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda" if on_gpu else "cpu")
    torch.set_num_threads(1)
    keep_freed_memory()
    [config] = compose("train", ["model=googlenet"])
    preprocessing = Preprocessing.standard(crop, "imagenet")
    pixels = torch.randint(256, (batch, crop, crop, 3), dtype=torch.uint8, device=device)
    labels = torch.arange(batch, device=device)
    draws = torch.rand(batch, PCA.stop, device=device)

    jobs = {}
    choices = {f"{key}={value}": {key: value} for key, value in SETTINGS.items()}
    for name, changes in (choices | {"all five": SETTINGS}).items():
        augmenter = Augmenter(preprocessing, replace(config.augment, **changes), None, device)
        values = torch.from_numpy(augmenter.random_values(0, 0, batch)).to(device)
        job = partial(
            augmenter.with_kernel() if on_gpu else augmenter, pixels, labels, draws, values
        )
        jobs[name] = graphed(job) if on_gpu else job
    if not on_gpu:
        model = place(build_model(config.model, 1000, with_aux=False), device)
        images = pixels.permute(0, 3, 1, 2).float()
        jobs["GoogLeNet"] = lambda: as_output(model(images)).logits.sum().backward()

    clock = time.perf_counter if on_gpu else time.process_time
    seconds = {name: [] for name in jobs}
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            start = clock()
            job()
            seconds[name].append(clock() - start)
    for name, times in seconds.items():
        print(f"{name:16}{1000 * statistics.median(times):9.2f} ms")


if __name__ == "__main__":
    main()
