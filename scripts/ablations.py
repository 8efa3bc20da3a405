"""Reruns a small ablation table on a data set, and prints it as Markdown. Continues if stopped."""

import argparse
import statistics
from pathlib import Path

import trainer

SETTINGS = ["model=googlenet", "data.crop=64", "batch_size=64", "epochs=5"]
ROWS = {
    "baseline: ReLU, BatchNorm, aux weight 0.3": [],
    "tanh": ["model.activation=tanh"],
    "LRN in place of BatchNorm": ["model.norm=lrn"],
    "no normalisation": ["model.norm=none"],
    "aux weight 0": ["loss.aux_weight=0"],
}


def row(name: str, scores: list[float]) -> str:
    spread = f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
    each = ", ".join(f"{score:.1f}" for score in scores)
    return f"| {name} | {statistics.mean(scores):.1f}{spread} | {each} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="the data set")
    parser.add_argument("settings", nargs="*", help="key=value settings for every run")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("runs/ablations"))
    args = parser.parse_args()
    data, lines = f"data.root={args.root}", ["| change | top-1 % | by seed |", "|---|---|---|"]
    for number, (name, change) in enumerate(ROWS.items()):
        runs = [args.output / f"{number}-{seed}" for seed in range(args.seeds)]
        for seed, run in enumerate(runs):
            trainer.train(data, *SETTINGS, *args.settings, *change, seed=seed, output=run)
        # The last epoch, because the best one was chosen on these same images.
        for crops in (1,) if change else (1, 10):
            results = (
                trainer.evaluate(data, checkpoint=run / "last.pt", crops=crops) for run in runs
            )
            lines.append(
                row(name if crops == 1 else "10 crops", [each["top1"] for each in results])
            )
    print("\n".join(lines))


if __name__ == "__main__":
    main()
