"""`recipe=standard` against `recipe=fast` with 60% of the epochs: scores, times and a plot."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from matplotlib.figure import Figure


def curve(*settings: str) -> list[tuple[float, float]]:
    """Each epoch's top-1, and when it came, counted from the run's opening lines."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "trainer", *settings, f"output={folder}"]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as run:
            assert run.stderr
            lines = [(time.perf_counter(), line) for line in run.stderr]
        if run.returncode:
            sys.exit(lines[-1][1])
        start, *ends = (
            at for at, line in lines if line.startswith("run folder") or "top-1" in line
        )
        epochs = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        return [(end - start, each["val_top1"]) for end, each in zip(ends, epochs, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="+", help="key=value settings for every run")
    parser.add_argument("--epochs", type=int, default=5, help="of the standard recipe")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--plot", type=Path, default=Path("recipes.png"))
    args = parser.parse_args()
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.subplots()
    for seed in range(args.seeds):
        for recipe, share, colour in (("standard", 1, "C0"), ("fast", 0.6, "C1")):
            epochs = round(share * args.epochs)
            points = curve(*args.settings, f"recipe={recipe}", f"epochs={epochs}", f"seed={seed}")
            print(
                f"{recipe}, seed {seed}: {points[-1][1]:.1f}% in {points[-1][0]:.1f} s", flush=True
            )
            label = None if seed else f"{recipe}, {epochs} epochs"
            axes.plot(*zip(*points, strict=True), "o-", color=colour, label=label)
    axes.set(xlabel="wall time, s", ylabel="validation top-1, %", xlim=0)
    axes.legend()
    figure.savefig(args.plot, dpi=110)


if __name__ == "__main__":
    main()
