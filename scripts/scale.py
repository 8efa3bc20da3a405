"""Start-up time and memory with as many files as ImageNet has, and packs of two sizes."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import psutil

from trainer.config.compose import compose
from trainer.data.loading.loader import Loader
from trainer.data.sampler import Sampler
from trainer.data.splits import open_splits
from trainer.system.files import PARTIAL_PATTERN

TRAINER = [sys.executable, "-m", "trainer"]


def linked_set(root: Path, photos: Iterator[Path], classes: int, per_class: int) -> Path:
    for split, count in (("train", per_class), ("val", 1)):
        for wnid in (f"n{number:08}" for number in range(classes)):
            folder = root / split / wnid
            folder.mkdir(parents=True)
            for number in range(count):
                os.link(next(photos), f"{folder}/{wnid}_{number}.JPEG")
    time.sleep(2)  # an index is cached only once its files have settled
    return root


def seconds_to_first_step(root: Path, output: Path) -> float:
    """Saving after every step makes the end of the first one visible."""
    settings = [f"data.root={root}", f"output={output}", "batch_size=32", "save_minutes=0"]
    start = time.perf_counter()
    with subprocess.Popen([*TRAINER, *settings], stderr=subprocess.DEVNULL) as process:
        while not any(output.glob(PARTIAL_PATTERN)):
            if process.poll() is not None:
                sys.exit("the run failed")
            time.sleep(0.01)
        process.kill()
    return time.perf_counter() - start


def load(root: Path, images: int, readings: int) -> None:
    config = compose("train", [f"data.root={root}"])[0]
    index = open_splits(config.data).train
    sampler = Sampler(len(index), 100, 1, 0, config.augment, 224, 32)
    print(f"  index of {len(index):,}: {(index.table.nbytes + index.text.nbytes) / 1e6:.1f} MB")
    with Loader(None) as loader:
        batches = loader.batches(index, sampler.requests(0))
        next(batches)
        for _ in range(readings):
            start = time.perf_counter()
            count = sum(len(batch.pixels) for batch in islice(batches, images // readings // 100))
            rate = count / (time.perf_counter() - start)
            # Less the file pages, which the kernel takes back when it needs them.
            family = psutil.Process(), *psutil.Process().children()
            usage = [process.memory_info() for process in family]
            private = [(memory.rss - memory.shared) >> 20 for memory in usage]
            print(f"  {rate:,.0f} img/s, private MB: {private}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of 25 or more JPEG files")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
        copies = Path(shutil.copytree(args.photos, scratch / "photos"))
        photos = cycle(sorted(p for p in copies.iterdir() if p.suffix.lower() in (".jpg", ".jpeg")))
        for per_class in (200, 2000):
            source = linked_set(scratch / f"set{per_class}", photos, 10, per_class)
            pack = scratch / f"pack{per_class}"
            start = time.perf_counter()
            subprocess.run([*TRAINER, "pack", f"data.root={source}", f"output={pack}"], check=True)
            print(f"  packed at {10 * per_class / (time.perf_counter() - start):,.0f} img/s")
            load(pack, 10 * per_class, 1)
        root = linked_set(scratch / "large", photos, 1000, 1281)
        for which in ("first", "second"):
            print(
                f"{which} start: {seconds_to_first_step(root, scratch / which):.1f} s", flush=True
            )
        load(root, 50_000, 5)


if __name__ == "__main__":
    main()
