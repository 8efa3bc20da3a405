"""The GPU source's figures. `crops` needs a card or the simulator (`python -m tests.simgpu`).

crops    its crops against the CPU's, for each kind of record and crop size
host     the host's share on one core, against a bare loop that only gathers and checksums
memory   the memory of the main process and a worker over 1.28 million records
rate     on a card: images a second from the pack to uint8 crops
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path

import numpy as np
import psutil
import torch
import xxhash

import trainer.cli
from trainer.config.compose import compose
from trainer.data.index import Index
from trainer.data.loading.loader import BatchRequest, Filled, Loader
from trainer.data.loading.source import CpuSource
from trainer.data.pack import pack_format
from trainer.data.sampler import Sampler
from trainer.data.transforms.crops import DRAWS, TrainingCrop
from trainer.gpu.decoding.gather import Gatherer
from trainer.gpu.decoding.source import GpuSource

PARTS = ("crops", "host", "memory", "rate")
BATCH = 256
IMAGENET = 1_281_167
# The timed pack is made this large, so that it does not fit in the CPU's cache.
TIMED_BYTES = 500_000_000
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def packed(source: Path, name: str, *settings: str) -> Index:
    folder = source.parent / name
    if not folder.exists():
        trainer.cli.run(["pack", f"data.root={source}", f"output={folder}", *settings])
    index = pack_format.read(folder, "val")
    assert index is not None
    return index


def compare_crops(source: Path, sizes: list[int], interpolation: str) -> None:
    if DEVICE.type != "cuda":
        print("crops: there is no card; start this script with `python -m tests.simgpu`")
        return
    packs = {
        "tiled": packed(source, "tiled", "shrink_val=true"),
        "raw": packed(source, "raw", "shrink_val=true", "format=raw"),
        "own bytes": packed(source, "own"),
    }
    with Loader(0) as loader:
        for kind, index in packs.items():
            for size in sizes:
                draws = np.random.default_rng(size).random((len(index), DRAWS))
                crop = TrainingCrop(size, interpolation=interpolation)
                requests = [BatchRequest(np.arange(len(index)), crop, draws)]
                got, expected = (
                    next(source_class(loader, DEVICE).batches(index, requests)).pixels.short()
                    for source_class in (GpuSource, CpuSource)
                )
                means = (got - expected).abs().float().mean((1, 2, 3))
                print(f"{kind}, {size}: mean {means.mean():.2f}, worst image {means.max():.2f}")


def repeated(source: Path) -> Index:
    """The default pack, copied end to end, with as many rows as ImageNet has."""
    index = packed(source, "tiled", "shrink_val=true")
    folder = source.parent / "repeated"
    records = Path(index.root, "val.images").read_bytes()
    copies = TIMED_BYTES // len(records) + 1
    if not folder.exists():
        shutil.copytree(index.root, folder)
        with (folder / "val.images").open("wb") as file:
            file.writelines([records] * copies)
    copy, row = np.divmod(np.arange(IMAGENET), len(index))
    table = index.table[row]
    table["offset"] += copy % copies * len(records)
    return replace(index, root=str(folder), table=table)


def training_requests(index: Index) -> Iterator[BatchRequest]:
    augment = compose("train", ["augment=standard"])[0].augment
    sampler = Sampler(len(index), BATCH, 1, 0, augment, 224, 32)
    return chain.from_iterable(sampler.requests(epoch * sampler.steps) for epoch in count())


def gathered(loader: Loader, index: Index) -> Iterator[Filled]:
    gatherer = Gatherer(loader, index, pack_format.stored_quality(index))
    return loader.prefetch(training_requests(index), gatherer, gatherer.depth)


def bare_loop(index: Index) -> Iterator[None]:
    """It draws no crops, finds no boxes, checks no fields and loads nothing ahead."""
    pack = np.memmap(Path(index.root, "val.images"), np.uint8, "r").view(np.ndarray)
    random = np.random.default_rng(0)
    staging = np.empty(BATCH * int(index.table["size"].max()), np.uint8)
    while True:
        rows = index.table[random.integers(len(index), size=BATCH)]
        columns = rows["offset"], rows["size"], rows["size"].cumsum(), rows["checksum"]
        for at, size, end, checksum in zip(*(column.tolist() for column in columns), strict=True):
            staging[end - size : end] = pack[at : at + size]
            assert xxhash.xxh3_64_intdigest(staging[end - size : end]) == checksum
        yield


def time_host(index: Index) -> None:
    """In CPU time, the worker's included, with the two sides taking turns."""
    process = psutil.Process()
    allowed = process.cpu_affinity()
    process.cpu_affinity(allowed[:1])
    with Loader(1) as loader:
        worker = psutil.Process(loader.workers.children[0].process.pid)
        sides = {"bare loop": bare_loop(index), "GPU source": gathered(loader, index)}
        seconds = {name: list[float]() for name in sides}
        for _ in range(8):
            for name, batches in sides.items():
                before = time.process_time() + sum(worker.cpu_times()[:2])
                for _ in islice(batches, 200):
                    pass
                seconds[name].append(time.process_time() + sum(worker.cpu_times()[:2]) - before)
    process.cpu_affinity(allowed)
    # The first turn starts the worker and maps the pages.
    bare, ours = (200 * BATCH / np.mean(taken[1:]) for taken in seconds.values())
    print(f"bare loop {bare:,.0f} img/s, GPU source {ours:,.0f} img/s: {ours / bare:.0%}")


def watch_memory(index: Index) -> None:
    with Loader(1) as loader:
        batches = gathered(loader, index)
        family = psutil.Process(), psutil.Process(loader.workers.children[0].process.pid)
        for fifth in range(1, 6):
            for _ in islice(batches, len(index) // BATCH // 5):
                pass
            # Less the file pages, which the kernel takes back when it needs them.
            usage = [process.memory_info() for process in family]
            private = [(memory.rss - memory.shared) >> 20 for memory in usage]
            slots = sum(slot.region.size for slot in loader.pool.slots) >> 20
            print(f"{fifth * len(index) // 5:,} records: private MB {private}, slots {slots} MB")


def time_card(index: Index) -> None:
    if DEVICE.type != "cuda" or "simulated" in torch.cuda.get_device_name():
        print("rate: there is no card")
        return
    with Loader(None) as loader:
        batches = GpuSource(loader, DEVICE).batches(index, training_requests(index))
        for batch_count in (100, 1000):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in islice(batches, batch_count):
                pass
            torch.cuda.synchronize()
        print(f"{batch_count * BATCH / (time.perf_counter() - start):,.0f} img/s")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=" ".join(PARTS))
    parser.add_argument("--count", type=int, default=100, help="how many of the photos to use")
    parser.add_argument("--sizes", type=int, nargs="+", default=[64, 128, 224, 299])
    parser.add_argument("--interpolation", default="bilinear")
    args = parser.parse_args()
    files = sorted(args.photos.resolve().iterdir())
    photos = [path for path in files if path.suffix.lower() in (".jpg", ".jpeg")]
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        (source / "val/photo").mkdir(parents=True)
        for photo in photos[:: max(1, len(photos) // args.count)][: args.count]:
            (source / "val/photo" / photo.name).symlink_to(photo)
        if "crops" in args.parts:
            compare_crops(source, args.sizes, args.interpolation)
        for part, measure in (("host", time_host), ("memory", watch_memory), ("rate", time_card)):
            if part in args.parts:
                measure(repeated(source))


if __name__ == "__main__":
    main()
