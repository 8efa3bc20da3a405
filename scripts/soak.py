"""Kills a run many times at random moments, and checks that it ends as an unbroken one does.

It also sends the stop signals, freezes a loader worker and deletes the TensorBoard folder.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from trainer.system.files import PARTIAL_PATTERN

# Saving after every step puts many of the kills inside a save.
SETTINGS = [
    "data=demo",
    "data.crop=32",
    "batch_size=32",
    "epochs=4",
    "device=cpu",
    "data.workers=1",
]
TIMED = ("images_per_second", "data_wait", "seconds")


def start(folder: Path, *settings: str) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "trainer", *SETTINGS, f"output={folder}", *settings]
    return subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, process_group=0
    )


def finish(folder: Path, *settings: str) -> None:
    process = start(folder, *settings)
    errors = process.communicate()[1]
    if process.returncode:
        sys.exit(errors)


def freeze_a_worker(run: subprocess.Popen[str]) -> None:
    with suppress(psutil.NoSuchProcess, IndexError):
        psutil.Process(run.pid).children(recursive=True)[-1].suspend()


def outcome(folder: Path) -> list[object]:
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    files = (torch.load(folder / name, weights_only=True) for name in ("last.pt", "best.pt"))
    return [
        [{key: value for key, value in line.items() if key not in TIMED} for line in lines],
        *({name: each.numpy().tobytes() for name, each in file["model"].items()} for file in files),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="more key=value settings, such as devices=2")
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--window", type=float, default=0.8, help="longest wait for a kill, in s")
    args = parser.parse_args()
    chance, in_saves = random.Random(0), 0
    with tempfile.TemporaryDirectory() as scratch:
        unbroken, broken = Path(scratch, "unbroken"), Path(scratch, "broken")
        finish(unbroken, *args.settings)
        for number in range(args.kills):
            process = start(broken, "save_minutes=0", *args.settings)
            assert process.stderr
            if not any(line.startswith("run folder") for line in process.stderr):
                sys.exit(f"the run ended after {number} kills; lower --window or add epochs")
            # Most kills wait for a first save to begin, or they would all fall in the start-up.
            stale = set(broken.glob(PARTIAL_PATTERN))
            while (
                number % 5 and process.poll() is None and set(broken.glob(PARTIAL_PATTERN)) <= stale
            ):
                time.sleep(0.005)
            if number % 7 == 3:
                freeze_a_worker(process)
            if number % 4 == 1:
                shutil.rmtree(broken / "tensorboard", ignore_errors=True)
            time.sleep(chance.uniform(0, args.window))
            sent = chance.choice(
                [signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT, signal.SIGHUP]
            )
            os.killpg(process.pid, sent)
            errors = process.communicate()[1]
            if "Traceback" in errors:
                sys.exit(errors)
            in_saves += any(broken.glob(PARTIAL_PATTERN))
        step = torch.load(broken / "last.pt", weights_only=True)["step"]
        finish(broken, *args.settings)
        print(f"{args.kills} kills over {step} steps, {in_saves} of them during a save")
        if outcome(broken) != outcome(unbroken):
            sys.exit("the runs differ")
        print("weights and metrics are bit-equal to the unbroken run's")


if __name__ == "__main__":
    main()
