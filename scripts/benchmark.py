"""Times trainer beside its baselines. Sides take turns, and each reports its best pass.

train    from JPEG files to updated weights, against the baselines
step     the step alone, on a batch that is already on the device, against the baselines
profile  where our step's time goes, by kind of kernel
between  the time that ten short AlexNet epochs spend outside their training steps
eval     scoring at 1 and 10 crops, against stock
loader   decoding and cropping on one core, against stock; with --peers, against FFCV and DALI
cores    the loader on two cores against one
pack     writing a pack on every core; with --peers, against FFCV
scaling  2 ranks of one core against one rank, for DDP and AlexNet's split
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
from photo_sets import PhotoSets
from timing import Timing, best_pass, on_cores, run, trainer

from trainer.config.compose import compose
from trainer.data.loading.loader import Loader, sequential_batches
from trainer.data.sampler import Sampler
from trainer.data.splits import open_splits
from trainer.data.transforms.views import Views
from trainer.evaluation.classifier import Classifier, Inference
from trainer.evaluation.evaluator import Evaluator
from trainer.parallel.mesh import Mesh
from trainer.system.hardware import choose_runtime
from trainer.weights.sources import read_weights

SCRIPTS = Path(__file__).parent
# train is first because a child's peak memory starts from this process's.
PARTS = ("train", "step", "profile", "between", "eval", "loader", "cores", "pack", "scaling")
ON_GPU = torch.cuda.is_available()
EPOCHS = 3  # the first warms up
# Batch, and steps in an epoch. AlexNet needs more to hide the loading of an epoch's first batches.
WORK = {"alexnet": (64, 16), "googlenet": (64, 3), "inceptionv3": (32, 3)}
GPU_WORK = {"alexnet": (256, 60), "googlenet": (256, 40), "inceptionv3": (128, 40)}
# What `keep_freed_memory` does for trainer.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


baseline = partial(best_pass, sys.executable, SCRIPTS / "baselines.py")


def baseline_step(*words: object) -> Timing:
    allocator = TUNED_ALLOCATOR if "--side=tuned" in words else None
    (line,), megabytes = run(
        sys.executable, SCRIPTS / "baselines.py", "step", *words, env=allocator
    )
    return Timing(line["images_per_second"], line["device_bytes"] / 2**20 or megabytes)


def trainer_step(*words: object) -> Timing:
    (line,), _ = trainer("bench", *words, "seconds=3")
    return Timing(line["step_images_per_second"], line["peak_memory_bytes"] / 2**20)


class Benchmark:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args = args
        self.scratch = scratch
        self.sets = PhotoSets(scratch, args.photos)
        kind = "real" if args.photos else "drawn"
        print(f"{len(self.sets.photos)} {kind} photos, torch {torch.__version__}")

    def compare(
        self, title: str, sides: dict[str, Callable[[], Timing]], with_memory: bool = False
    ) -> None:
        """Ratios are to the first side."""
        rounds = [[side() for side in sides.values()] for _ in range(self.args.rounds)]
        best = [max(timings) for timings in zip(*rounds, strict=True)]
        print(f"\n{title}")
        for name, (rate, megabytes) in zip(sides, best, strict=True):
            memory = f"{megabytes:8,.0f} MB" if with_memory else ""
            print(f"  {name:<36}{rate:9,.1f} img/s {rate / best[0].rate:6.2f}x{memory}", flush=True)

    def trained(self, root: Path, *settings: str) -> Timing:
        output = self.sets.new_folder()
        _, megabytes = trainer(
            f"data.root={root}", f"epochs={EPOCHS}", f"output={output}", *settings
        )
        epochs = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
        for file in output.glob("*.pt"):
            file.unlink()
        return Timing(max(epoch["images_per_second"] for epoch in epochs), megabytes)

    def packed(self, root: Path, *settings: str) -> Path:
        output = self.sets.new_folder()
        trainer("pack", f"data.root={root}", f"output={output}", *settings)
        return output

    def peer(self, *words: object) -> Timing:
        return best_pass(self.args.peers, SCRIPTS / "peers.py", *words)

    def train(self) -> None:
        native = choose_runtime("auto", "auto").precision
        for model in self.args.models:
            batch, steps = (GPU_WORK if ON_GPU else WORK)[model]
            root = self.sets.linked(batch * steps)
            options = f"--model={model}", f"--batch-size={batch}", f"--epochs={EPOCHS}"
            theirs = partial(baseline, "train", root, *options)
            settings = f"model={model}", f"batch_size={batch}", "devices=1"
            sides: dict[str, Callable[[], Timing]] = {"stock fp32": theirs}
            for precision in dict.fromkeys([native] if ON_GPU else ["fp32", native]):
                tuned = "--side=tuned", f"--precision={precision}"
                sides[f"tuned {precision}"] = partial(theirs, *tuned, env=TUNED_ALLOCATOR)
                sides[f"trainer {precision}"] = partial(
                    self.trained, root, *settings, f"precision={precision}"
                )
            if ON_GPU:
                sides["best peer"] = partial(theirs, "--side=best", f"--precision={native}")
                sides["trainer, from a pack"] = partial(self.trained, self.packed(root), *settings)
            self.compare(f"train {model}, batch {batch}", sides, with_memory=True)

    def step_settings(self, model: str) -> tuple[Path, int, list[str]]:
        """A set with ImageNet's 1000 classes, so that the last layers have their real size."""
        batch = (GPU_WORK if ON_GPU else WORK)[model][0]
        root = self.sets.linked(1000, classes=1000)
        # Enough epochs that the run makes a long run's choices.
        words = [f"model={model}", f"batch_size={batch}", f"data.root={root}", "epochs=100000"]
        return root, batch, words

    def step(self) -> None:
        native = choose_runtime("auto", "auto").precision
        for model in self.args.models:
            root, batch, words = self.step_settings(model)
            theirs = partial(baseline_step, root, f"--model={model}", f"--batch-size={batch}")
            peer = "best" if ON_GPU else "tuned"
            sides: dict[str, Callable[[], Timing]] = {
                f"{peer} peer, {native}": partial(
                    theirs, f"--side={peer}", f"--precision={native}"
                ),
                "stock fp32": theirs,
                f"trainer {native}": partial(trainer_step, *words),
            }
            self.compare(f"step {model}, batch {batch}", sides, with_memory=True)

    def profile(self) -> None:
        for model in self.args.models:
            words = self.step_settings(model)[2]
            subprocess.run([sys.executable, SCRIPTS / "profile_step.py", *words], check=True)

    def between(self) -> None:
        """From outside, so that it times any version: the whole command, less its steps."""
        root, output = self.sets.linked(256, 128), self.sets.new_folder()
        words = "model=alexnet", "data.crop=128", "batch_size=64", "epochs=10", "devices=1"
        command = [sys.executable, "-m", "trainer", *words, f"data.root={root}", f"output={output}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as job:
            assert job.stderr
            (start,) = [
                time.perf_counter() for line in job.stderr if line.startswith(b"run folder")
            ]
        seconds = time.perf_counter() - start
        epochs = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
        training = sum(256 / epoch["images_per_second"] for epoch in epochs)
        print(
            f"\nten AlexNet epochs: {training:.1f} s in steps, {seconds - training:.1f} s outside"
        )

    def eval(self) -> None:
        for model in self.args.models:
            output = self.sets.new_folder()
            trainer(
                f"model={model}",
                f"data.root={self.sets.linked(10)}",
                "batch_size=10",
                "epochs=1",
                f"output={output}",
            )
            weights = read_weights(str(output))
            classifier = Classifier.of(weights, torch.device("cpu"))
            views = Inference([classifier], choose_runtime("auto", "fp32")).views_per_pass
            for crops in (1, 10):
                batch = views // crops
                root = self.sets.linked(
                    10, batch * (20 if ON_GPU else 10 if model == "alexnet" else 2)
                )
                data = compose("eval", ["checkpoint=x", f"data.root={root}"])[0].data
                scoring = Evaluator([weights], open_splits(data).val, data, "auto", crops=crops)
                options = f"--model={model}", f"--crops={crops}", f"--batch-size={batch}"
                sides = {
                    "stock fp32": partial(
                        baseline, "score", root, *options, key="val_images_per_second"
                    ),
                    "trainer fp32": partial(scored, scoring),
                }
                self.compare(f"eval {model}, {crops} crops", sides)

    def loader(self) -> None:
        root = self.sets.linked(1000, 250)
        small, raw = (
            self.packed(root, "short_side=256", f"format={kind}") for kind in ("jpeg", "raw")
        )
        stock = partial(baseline, "load", root, "--workers=0", "--batch-size=50")
        sides: dict[str, Callable[[], Timing]] = {
            "stock, files": stock,
            "trainer, files": partial(loaded, root),
            "trainer, default pack": partial(loaded, self.packed(root)),
            "trainer, JPEG pack of 256": partial(loaded, small),
            "trainer, raw pack of 256": partial(loaded, raw),
        }
        for model in WORK:
            sides[f"trainer, files, {model} paper"] = partial(
                loaded, root, f"model={model}", "recipe=paper"
            )
        if self.args.peers:
            sides["DALI on CPU, files"] = partial(self.peer, "dali", root)
            for mode, ours in (("jpg", small), ("raw", raw)):
                file = self.scratch / f"{mode}.beton"
                self.peer("ffcv-write", root, f"--output={file}", f"--mode={mode}")
                sides[f"FFCV, {mode} of 256"] = partial(self.peer, "ffcv", file)
                sizes = [each.stat().st_size / 1e6 for each in (file, ours / "train.images")]
                print(f"stored as {mode}: FFCV {sizes[0]:.1f} MB, trainer {sizes[1]:.1f} MB")
        with on_cores(1):
            self.compare("random resized crops of 224 with flips, one core", sides)
            for crops in (1, 10, 144):
                theirs = (
                    {"stock": partial(stock, "--split=val", f"--crops={crops}")}
                    if crops < 144
                    else {}
                )
                self.compare(
                    f"{crops} test crops, one core",
                    theirs | {"trainer": partial(loaded, root, crops=crops)},
                )

    def cores(self) -> None:
        root = self.sets.linked(1000)
        small = self.packed(root, "short_side=256")
        for name, source in (("files", root), ("JPEG pack of 256", small)):
            by_cores = {f"{count} cores": partial(loaded, source, cores=count) for count in (1, 2)}
            self.compare(f"trainer, {name}", by_cores)

    def pack(self) -> None:
        many = self.sets.linked(5000)
        writers: dict[str, Callable[[], Timing]] = {"trainer": partial(self.packing, many, 5000)}
        if self.args.peers:
            output = f"--output={self.scratch / 'written.beton'}"
            writers = {"FFCV": partial(self.peer, "ffcv-write", many, output)} | writers
        self.compare("writing a JPEG pack of 256, all cores", writers)

    def packing(self, root: Path, images: int) -> Timing:
        """Without the time to start, which the peer's figure leaves out too."""
        seconds = []
        for source in (self.sets.linked(10), root):
            start = time.perf_counter()
            self.packed(source, "short_side=256")
            seconds.append(time.perf_counter() - start)
        return Timing((images - 10) / (seconds[1] - seconds[0]))

    def scaling(self) -> None:
        for model, parallel, batch in (("googlenet", "ddp", 16), ("alexnet", "split", 32)):

            def ranks(count: int, *settings: str, batch: int = batch) -> Timing:
                with on_cores(len(os.sched_getaffinity(0)) if ON_GPU else count):
                    root = self.sets.linked(count * batch * (100 if ON_GPU else 3))
                    return self.trained(
                        root, f"devices={count}", f"batch_size={count * batch}", *settings
                    )

            sides: dict[str, Callable[[], Timing]] = {
                "1 rank": partial(ranks, 1, f"model={model}"),
                f"2 ranks, {parallel}": partial(ranks, 2, f"model={model}", f"parallel={parallel}"),
            }
            self.compare(f"scaling {model}, {batch} images a rank", sides)


def scored(scoring: Evaluator) -> Timing:
    """Unlike the baseline's, this time includes building the network."""
    rates = []
    for _ in range(2):
        start = time.perf_counter()
        scoring(Mesh())
        rates.append(len(scoring.index) / (time.perf_counter() - start))
    return Timing(max(rates))


def loaded(root: Path, *settings: str, crops: int | None = None, cores: int = 1) -> Timing:
    config = compose("train", [f"data.root={root}", *settings])[0]
    splits = open_splits(config.data)
    index = splits.val if crops else splits.train
    sampler, rates = Sampler(len(index), 50, 5, 0, config.augment, 224, 32), []
    passes = [
        list(sampler.requests(epoch * sampler.steps_per_epoch)) for epoch in range(sampler.epochs)
    ]
    if crops:
        rows = np.arange(len(index))[: 2500 // crops]
        passes = [list(sequential_batches(rows, Views(224, 256, crops), 10))] * len(passes)
    with on_cores(cores), Loader(cores) as loader:
        # One stream, as in a long epoch. Its first and last passes fill and drain the queues.
        batches = loader.batches(index, chain.from_iterable(passes))
        for requests in passes[:-1]:
            start = time.perf_counter()
            images = sum(len(batch.pixels) for batch in islice(batches, len(requests)))
            rates.append(images / (time.perf_counter() - start))
    return Timing(max(rates[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "parts", nargs="*", default=["train", "step", "loader"], help=" ".join(PARTS)
    )
    parser.add_argument("--photos", type=Path, help="a folder of JPEG files; drawn ones by default")
    parser.add_argument("--models", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument(
        "--peers", type=Path, help="the Python of an environment with FFCV and DALI"
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part called {unknown.pop()}")
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(args, Path(scratch))
        for part in sorted(args.parts, key=PARTS.index):
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
