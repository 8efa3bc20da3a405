"""Which epoch of a run is its best. Imports no torch, so that `compare` starts quickly."""

from collections.abc import Mapping, Sequence
from typing import Any


def summary_in(line: Mapping[str, Any]) -> dict[str, Any]:
    """The validation summary in a line of metrics.jsonl."""
    return {key.removeprefix("val_"): line[key] for key in line if key.startswith("val_")}


def on_new_images(summary: Mapping[str, Any]) -> Mapping[str, Any]:
    """The figures by which checkpoints are ranked: without copies, unless none would remain."""
    return summary.get("without_copies") or summary


def merit(line: Mapping[str, Any], best_by: str) -> float:
    """Of a validated line of metrics.jsonl. Higher is better."""
    figures = on_new_images(summary_in(line))
    if best_by == "loss":
        return -figures["loss"]
    return figures["balanced_top1" if best_by == "balanced" else "top1"]


def best_line(history: Sequence[dict[str, Any]], best_by: str) -> dict[str, Any] | None:
    """The epoch that best.pt holds. A tie goes to the later one, which has trained for longer."""
    validated = [line for line in reversed(history) if line["val_top1"] is not None]
    validated = [line for line in validated if not line.get("weights_lost")]
    return max(validated, key=lambda line: merit(line, best_by), default=None)
