"""Times each command and Python function on a small and a large input, and prints two tables.

Commands are timed from outside, with their start-up. The network is GoogLeNet at crop 112.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from shutil import copy

from photo_sets import PhotoSets
from PIL import Image

import trainer

NETWORK = "model=googlenet", "data.crop=112"
Rows = Iterator[tuple[str, Callable[[], object]]]


@dataclass(frozen=True)
class Size:
    train: int
    val: int
    runs: int


SIZES = {"small": Size(train=100, val=20, runs=2), "large": Size(train=2000, val=1000, runs=50)}


def command(*words: str, status: int = 0) -> Callable[[], None]:
    def run() -> None:
        done = subprocess.run([sys.executable, "-m", "trainer", *words], capture_output=True)
        if done.returncode != status:
            sys.exit(f"{words} ended with {done.returncode}:\n{done.stderr.decode()}")

    return run


def command_rows(root: Path, folder: Path, size: Size) -> Rows:
    data, run = f"data.root={root}", folder / "run"
    weights, images = f"checkpoint={run}", f"images={root / 'val'}"
    photo = f"images={next(root.glob('val/*/*'))}"

    def output(name: str) -> str:
        return f"output={folder / name}"

    yield "`inspect`", command("inspect", data)
    yield "`inspect`, with its sheet", command("inspect", data, output("sheet.png"))
    yield "`pack`", command("pack", data, output("pack"))
    yield "`train`, one epoch", command(*NETWORK, data, "epochs=1", output("run"))
    yield "`resume=` on a finished run", command(f"resume={run}")
    yield "`eval`", command("eval", weights, data)
    yield "`eval`, with its report", command("eval", weights, data, output("report"))
    yield "`predict`, all validation photos", command("predict", weights, images)
    yield "`explain`, all validation photos", command("explain", weights, images, output("cam.png"))
    neighbors = command("neighbors", weights, data, photo, output("near.png"))
    yield "`neighbors`", neighbors
    yield "`neighbors`, again", neighbors
    for number in range(size.runs):
        (folder / "runs" / str(number)).mkdir(parents=True)
        for name in ("config.yaml", "metrics.jsonl"):
            copy(run / name, folder / "runs" / str(number))
    yield "`compare`", command("compare", f"runs={folder / 'runs'}")
    if size != SIZES["small"]:
        return
    # The rest take the same time on any set, or that of the training runs in them.
    yield "`kfold`, 2 folds", command("kfold", *NETWORK, data, "epochs=1", "folds=2", output("k"))
    yield "`bench`", command("bench", *NETWORK, data)
    yield "`summary`", command("summary", *NETWORK)
    yield "`filters`", command("filters", weights, output("filters.png"))
    yield "`export` to safetensors", command("export", weights, output("model.safetensors"))
    yield "`export` to ONNX, with its check", command("export", weights, output("model.onnx"))
    yield "`--help`", command("--help")
    yield "a mistyped setting", command("epoch=1", status=1)


def function_rows(root: Path, folder: Path, size: Size) -> Rows:
    data, run = f"data.root={root}", folder / "run"
    paths = sorted(root.glob("val/*/*"))

    def one_pass() -> None:
        with trainer.loader(*NETWORK, data, batch_size=20) as batches:
            for _ in batches:
                pass

    model = trainer.load(run)
    pictures = [Image.open(path).convert("RGB") for path in paths]
    yield "`evaluate`", partial(trainer.evaluate, data, checkpoint=run)
    yield "`loader`, one pass", one_pass
    yield "`predict`, from files", partial(model.predict, paths)
    yield "`predict`, from Pillow images", partial(model.predict, pictures)
    yield "`features`", partial(model.features, paths)
    yield "`preprocess`", partial(model.preprocess, paths)
    if size != SIZES["small"]:
        return
    yield "`predict`, one file", partial(model.predict, paths[0])
    yield "`train`", partial(trainer.train, *NETWORK, data, epochs=1, output=folder / "another")
    yield "`load`", partial(trainer.load, run)
    yield "`create_model`", partial(trainer.create_model, "googlenet", classes=10)


def seconds(action: Callable[[], object]) -> str:
    start = time.perf_counter()
    with open(os.devnull, "w") as silence, redirect_stderr(silence):
        action()
    return f"{time.perf_counter() - start:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder of JPEG files; drawn ones by default")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        sets = PhotoSets(Path(scratch), args.photos)
        inputs = [(sets.distinct(s.train, s.val), sets.new_folder(), s) for s in SIZES.values()]
        for title, rows in (("command", command_rows), ("function", function_rows)):
            print(f"\n| {title} | {' | '.join(SIZES)} |\n|---|---|---|")
            columns = [{name: seconds(action) for name, action in rows(*each)} for each in inputs]
            for name in columns[0]:
                print(f"| {name} | {' | '.join(column.get(name, '') for column in columns)} |")


if __name__ == "__main__":
    main()
