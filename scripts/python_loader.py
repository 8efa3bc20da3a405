"""`trainer.loader` against the rate that `bench` times: uint8 batches from the same source."""

import argparse
import time
from collections.abc import Iterator
from itertools import chain, count, islice

import psutil
import torch

import trainer
from trainer.config.compose import compose
from trainer.data.sampler import Sampler
from trainer.data.splits import open_splits
from trainer.gpu.decoding.source import open_source

BATCH = 64
TURNS = 4


def cpu_seconds() -> float:
    family = psutil.Process(), *psutil.Process().children()
    return sum(sum(process.cpu_times()[:2]) for process in family)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="a data set or a pack")
    parser.add_argument("--batches", type=int, default=50, help="in each turn")
    args = parser.parse_args()
    words = [f"data.root={args.root}", f"batch_size={BATCH}", "augment=standard", "data.crop=224"]
    config = compose("train", words)[0]
    train = open_splits(config.data).train
    sampler = Sampler(len(train), BATCH, 1, 0, config.augment, 224, 32)
    requests = chain.from_iterable(sampler.requests(epoch * sampler.steps) for epoch in count())
    with trainer.loader(*words) as loader, open_source(train, config.data, loader.device) as source:
        sides: dict[str, Iterator[object]] = {
            "bench": source.batches(train, requests),
            "trainer.loader": chain.from_iterable(loader for _ in count()),
        }
        wall = dict.fromkeys(sides, 0.0)
        cpu = dict.fromkeys(sides, 0.0)
        for turn in range(1 + TURNS):
            for name, batches in sides.items():
                for _ in islice(batches, 4):  # those that were loaded during the other's turn
                    pass
                started = time.perf_counter()
                used = cpu_seconds()
                for _ in islice(batches, args.batches):
                    pass
                if loader.device.type == "cuda":
                    torch.cuda.synchronize()
                if turn:  # the first warms up
                    wall[name] += time.perf_counter() - started
                    cpu[name] += cpu_seconds() - used
    images = TURNS * args.batches * BATCH
    for name in sides:
        print(
            f"{name}: {images / wall[name]:,.0f} img/s, {1e6 * cpu[name] / images:.0f} CPU us each"
        )


if __name__ == "__main__":
    main()
