"""The time of `inspect` on 10,000 photos, and what `predict` adds to one forward pass."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from photo_sets import PhotoSets
from PIL import Image

import trainer
from trainer.ops.products import fast_products


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_inspect(root: Path, cache: Path) -> None:
    size = sum(path.stat().st_size for path in root.rglob("*.jpg"))
    command = [sys.executable, "-m", "trainer", "inspect", f"data.root={root}"]
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    for which in ("first", "second"):
        cpu_before = children_cpu_seconds()
        start = time.perf_counter()
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        cpu = children_cpu_seconds() - cpu_before
        print(f"{which} inspect of {size / 1e6:.0f} MB: {seconds:.2f} s, {cpu:.2f} s of CPU")


def cpu_milliseconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return 1000 * (time.process_time() - start)


def time_predict(checkpoint: str, photo: Path) -> None:
    torch.set_num_threads(1)
    model = trainer.load(checkpoint, device="cpu")
    image = Image.open(photo).convert("RGB")
    inputs = model.preprocess(image).contiguous(memory_format=torch.channels_last)

    def forward() -> None:
        with torch.no_grad(), fast_products(model.runtime.device):
            model.members[0].model(inputs)

    def predict() -> None:
        model.predict(image)

    pairs = [(cpu_milliseconds(forward), cpu_milliseconds(predict)) for _ in range(40)]
    alone = statistics.median(alone for alone, _ in pairs)
    added = statistics.median(whole - alone for alone, whole in pairs)
    print(
        f"{image.width}x{image.height}: forward {alone:.1f} ms, predict adds {added:.1f} ms of CPU"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with JPEG files")
    parser.add_argument("--checkpoint", default="pretrained:inceptionv3")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sets = PhotoSets(Path(scratch), args.photos)
        time_inspect(sets.distinct(train=10_000, val=0) / "train", sets.new_folder())
        time_predict(args.checkpoint, sets.photos[0])


if __name__ == "__main__":
    main()
