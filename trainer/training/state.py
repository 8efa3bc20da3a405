"""How far a run has come. Stored in last.pt, so that a resumed epoch reports all its steps."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from trainer.config.commands.train import TrainConfig
from trainer.evaluation.ranking import best_line, merit

Line = dict[str, Any]  # of metrics.jsonl


@dataclass
class EpochTotals:
    steps: int = 0
    losses: list[float] = field(default_factory=list)  # total, main head, each auxiliary head
    seconds: float = 0.0  # in training steps
    waited: float = 0.0
    wall_seconds: float = 0.0
    # The sum of the steps' shares of right answers, and how many steps it covers.
    accuracy: float = 0.0
    accuracy_steps: int = 0

    def add(self, accuracy: float, losses: list[float]) -> None:
        self.steps += 1
        self.losses = np.add(self.losses or 0, losses).tolist()
        self.accuracy += accuracy
        self.accuracy_steps += 1


@dataclass
class Progress:
    step: int = 0
    history: list[Line] = field(default_factory=list)
    unreadable: list[int] = field(default_factory=list)
    epoch: EpochTotals = field(default_factory=EpochTotals)
    # What `resume=` has changed: {step, epoch, changed: {key: [before, after]}}.
    changes: list[dict[str, Any]] = field(default_factory=list)
    # An extended run goes through its schedule again from here.
    schedule_start: int = 0
    # 0 if the starting weights are scored, as an epoch without steps.
    first_epoch: int = 1

    @classmethod
    def from_state_dict(cls, saved: dict[str, Any]) -> Self:
        return replace(cls(**saved), epoch=EpochTotals(**saved["epoch"]))

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def epochs_done(self) -> int:
        return max(0, self.next_epoch - 1)

    @property
    def next_epoch(self) -> int:
        return self.first_epoch + len(self.history)

    def validated(self) -> list[Line]:
        """The lines that `patience` and the plateau schedule go by, so never epoch 0's."""
        return [line for line in self.history if line["epoch"] and line["val_top1"] is not None]

    def best(self, best_by: str) -> Line | None:
        return best_line(self.history, best_by)

    def forget_best_weights(self) -> None:
        """best.pt is gone, so only the present weights and later ones can be the best."""
        for line in self.history:
            if line["val_top1"] is not None and line["step"] < self.step:
                line["weights_lost"] = True

    def has_run_out_of_patience(self, config: TrainConfig) -> bool:
        best = max(self.validated(), key=lambda line: merit(line, config.best_by), default=None)
        if not config.patience or not best:
            return False
        # A change gives the run its whole patience again.
        since = max([best["step"], *(change["step"] for change in self.changes)])
        return sum(line["step"] > since for line in self.validated()) >= config.patience

    def is_finished(self, config: TrainConfig) -> bool:
        return self.next_epoch > config.epochs or self.has_run_out_of_patience(config)

    def close_epoch(self, lr: float, batch_size: int, scores: dict[str, Any]) -> Line:
        """Adds and returns the epoch's line."""
        totals, self.epoch = self.epoch, EpochTotals()
        means: list[float | None] = [loss / totals.steps for loss in totals.losses]
        total, main, *aux = means or [None, None]
        measured = totals.accuracy_steps
        self.history.append(
            {
                "epoch": self.next_epoch,
                "step": self.step,
                "lr": lr,
                "train_loss": main,
                "train_aux_losses": aux,
                "train_total_loss": total,
                "train_top1": 100 * totals.accuracy / measured if measured else None,
                **{f"val_{name}": value for name, value in scores.items()},
                "train_unreadable": len(self.unreadable),
                "images_per_second": totals.steps and totals.steps * batch_size / totals.seconds,
                "data_wait": totals.steps and min(1, totals.waited / totals.seconds),
                "seconds": max(totals.wall_seconds, totals.seconds),
            }
        )
        return self.history[-1]
