"""How far a run has come. Stored in last.pt, so that a resumed epoch reports all its steps."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass
class EpochTotals:
    steps: int = 0
    losses: list[float] = field(default_factory=list)  # total, main head, each auxiliary head
    seconds: float = 0.0
    waited: float = 0.0

    def add(self, losses: list[float]) -> None:
        self.steps += 1
        self.losses = np.add(self.losses or 0, losses).tolist()


@dataclass
class Progress:
    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    unreadable: list[int] = field(default_factory=list)
    epoch: EpochTotals = field(default_factory=EpochTotals)

    @classmethod
    def restore(cls, saved: dict[str, Any] | None) -> "Progress":
        return replace(cls(**saved), epoch=EpochTotals(**saved["epoch"])) if saved else cls()

    def close_epoch(self, lr: float, batch_size: int, scores: dict[str, Any]) -> dict[str, Any]:
        """Adds and returns the epoch's line of metrics.jsonl."""
        totals, self.epoch = self.epoch, EpochTotals()
        total, main, *aux = (loss / totals.steps for loss in totals.losses)
        self.history.append(
            {
                "epoch": len(self.history) + 1,
                "step": self.step,
                "lr": lr,
                "train_loss": main,
                "train_aux_losses": aux,
                "train_total_loss": total,
                **{f"val_{name}": value for name, value in scores.items()},
                "train_unreadable": len(self.unreadable),
                "images_per_second": totals.steps * batch_size / totals.seconds,
                "data_wait": min(1, totals.waited / totals.seconds),
            }
        )
        return self.history[-1]
