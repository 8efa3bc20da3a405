"""What a run shows while it trains: the progress bar, warnings, curves and pictures."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.analysis.filters import first_layer
from trainer.data.sampler import Sampler
from trainer.data.transforms.augmenter import Augmenter
from trainer.evaluation.ranking import summary_in
from trainer.evaluation.scoring import describe_scores
from trainer.system import console
from trainer.system.console import say
from trainer.training.loggers import Loggers
from trainer.training.pack_advice import pack_advice
from trainer.training.resume import saved_settings
from trainer.training.setup import PreparedRun
from trainer.training.state import Line, Progress
from trainer.training.step import StepInputs

# The loss is compared with chance after this many steps and epochs, since a good run may stay there
# for a while. A shorter run is judged at its end, unless it is too short to have learnt anything.
PATIENCE_STEPS, PATIENCE_EPOCHS, FEWEST_STEPS = 2000, 2, 100
WINDOW_STEPS, NEAR_CHANCE = 50, 0.98
# A network that has learnt something makes at most this share of the commonest class's mistakes.
LEARNT = 0.5
SLOW_LOADER_SHARE = 0.25
# Relative to a training step, a forward pass costs about this much.
FORWARD_COST = 1 / 3
SAMPLES, SAMPLE_SIDE, SAMPLE_COLUMNS = 16, 112, 8


@contextmanager
def monitoring(
    run: PreparedRun, progress: Progress, device: torch.device, is_leader: bool
) -> Iterator["Monitor"]:
    config = run.config
    loggers = Loggers(
        config.log if is_leader else (), run.folder, saved_settings(config), progress.step
    )
    total, done = run.sampler.steps * config.batch, progress.step * config.batch
    with loggers, console.progress("train", total, initial=done, smoothing=0.1) as bar:
        yield Monitor(run, progress, device, loggers, bar)


def mean_area(sampler: Sampler, first_step: int = 0) -> float:
    """Of the crops from `first_step` on, as a share of the full crop's."""
    steps = range(first_step, sampler.steps, max(1, sampler.steps // 1000))
    return float(np.mean([(sampler.crop_at(step) / sampler.crop) ** 2 for step in steps]))


def validation_cost(run: PreparedRun) -> float:
    """Counted in training images at the full crop."""
    area = (run.plan.preprocessing.crop / run.sampler.crop) ** 2
    return len(run.splits.val) * area * FORWARD_COST


class Monitor:
    def __init__(
        self, run: PreparedRun, progress: Progress, device: torch.device, loggers: Loggers, bar: Any
    ) -> None:
        self.run = run
        self.config = run.config
        self.sampler = run.sampler
        self.progress = progress
        self.device = device
        self.loggers = loggers
        self.bar = bar
        self.recent: deque[np.ndarray] = deque(
            maxlen=max(1, min(WINDOW_STEPS, self.sampler.steps // 4))
        )
        self.reports = 0
        self.said: set[str] = set()

    def stepped(self) -> None:
        self.bar.update(self.config.batch)

    def samples(self, augmenter: Augmenter, inputs: StepInputs, step: int) -> None:
        def draw() -> np.ndarray:
            images, _ = augmenter(*(tensor[:SAMPLES] for tensor in inputs))
            return _grid(images.normalized().float().cpu())

        self.loggers.image("augmented", draw, step + 1)

    def steps(self, measures: np.ndarray, lr: float, seconds: float, waited: float) -> None:
        """`measures` has a row for each step since the last call, in the order of `Objective`."""
        step, rate = self.progress.step, len(measures) * self.config.batch / seconds
        accuracy, total, main, *aux = measures.mean(0).tolist()
        values = {
            "loss/total": total,
            "loss/main": main,
            **{f"loss/aux{number}": loss for number, loss in enumerate(aux, 1)},
            "train/top1": 100 * accuracy,
            "train/lr": lr,
            "speed/images_per_second": rate,
            "speed/data_wait": waited / seconds,
        }
        self.loggers.scalars(values, step)
        epoch = (step - 1) // self.sampler.steps_per_epoch + 1
        self.bar.set_description(f"epoch {epoch}/{self.config.epochs}", refresh=False)
        self.bar.set_postfix_str(f"loss {main:.3f}", refresh=False)
        self.recent.extend(measures)
        self._compare_with_chance(step)
        self.reports += 1
        # The first report holds the start-up, but a short epoch has no other.
        ends_an_epoch = step % self.sampler.steps_per_epoch == 0
        if (self.reports > 1 or ends_an_epoch) and step < self.sampler.steps:
            self._tell_expected_time(step, rate)
        if self.reports > 1 and self.device.type == "cuda":
            self._blame_loader(waited / seconds)

    def epoch(self, line: Line, weights: Mapping[str, Tensor]) -> None:
        names = ("loss", "top1", "top5", "balanced_top1")
        scores = {f"val/{name}": line[f"val_{name}"] for name in names}
        measured = {name: value for name, value in scores.items() if value is not None}
        if measured:
            self.loggers.scalars(measured, line["step"])
        model = self.config.model
        self.loggers.image("filters", lambda: first_layer(model, weights).picture, line["step"])
        parts = []
        if measured:
            left_out = f" ({line['val_unreadable']} unreadable)" if line["val_unreadable"] else ""
            parts.append(describe_scores(summary_in(line)) + left_out)
        if line["epoch"]:
            parts = [f"loss {line['train_loss']:.3f}", *parts]
            parts.append(f"{line['images_per_second']:,.0f} img/s")
        say(f"epoch {line['epoch']}/{self.config.epochs}: {', '.join(parts)}")
        self._blame_loader(line["data_wait"])

    def _compare_with_chance(self, step: int) -> None:
        patience = max(PATIENCE_STEPS, PATIENCE_EPOCHS * self.sampler.steps_per_epoch)
        if step < max(FEWEST_STEPS, min(patience, self.sampler.steps)):
            return
        smoothing = self.config.loss.label_smoothing
        counts = np.array(self.run.plan.images_per_class)
        if self.config.balance:
            counts = counts.clip(max=1)
        shares = counts[counts > 0] / counts.sum()
        # The loss of a network that knows only how common each class is.
        targets = (1 - smoothing) * shares + smoothing / len(counts)
        chance = float(-(targets * np.log(targets)).sum())
        accuracy, _, loss, *_ = np.mean(self.recent, 0)
        has_learnt = 1 - accuracy < LEARNT * (1 - shares.max())
        # Another loss, or a teacher's, has a level of its own.
        is_comparable = self.config.loss.name == "cross_entropy" and not self.config.teacher
        if is_comparable and loss > NEAR_CHANCE * chance and not has_learnt:
            self._say_once(
                "chance",
                f"warning: after {step:,} steps the loss ({loss:.2f}) is no better than chance "
                f"({chance:.2f}); check the labels, or start a new run with another optimizer.lr",
            )

    def _tell_expected_time(self, step: int, rate: float) -> None:
        if "time" in self.said:
            return
        sampler, config = self.sampler, self.config
        area_now = (sampler.crop_at(step - 1) / sampler.crop) ** 2
        trained = (sampler.steps - step) * config.batch * mean_area(sampler, step)
        validations = -(-(config.epochs - self.progress.epochs_done) // config.eval_every)
        scored = validations * validation_cost(self.run)
        left = timedelta(seconds=round((trained + scored) / area_now / rate))
        self._say_once("time", f"expected time: about {left} more")

    def _blame_loader(self, waiting: float) -> None:
        if waiting <= SLOW_LOADER_SHARE or "loader" in self.said:
            return
        data = self.config.data
        advice = None if data.unlabelled else pack_advice(self.run.splits.train, data, self.device)
        self._say_once(
            "loader",
            f"warning: the loader is the limit: {waiting:.0%} of the time went on waiting for "
            f"data; {advice or 'more cores or a faster disk would help'}",
        )

    def _say_once(self, topic: str, message: str) -> None:
        if topic not in self.said:
            self.said.add(topic)
            say(message)


def _grid(images: Tensor) -> np.ndarray:
    """[N, 3, H, W] on any scale -> one uint8 picture."""
    scaled = 255 * (images - images.min()) / (images.max() - images.min() + 1e-9)
    cells = F.interpolate(scaled, SAMPLE_SIDE, mode="area")
    cells = F.pad(cells, (1, 1, 1, 1, 0, 0, 0, -len(cells) % SAMPLE_COLUMNS))
    rows = cells.unflatten(0, (-1, SAMPLE_COLUMNS)).permute(0, 3, 1, 4, 2)
    return rows.flatten(0, 1).flatten(1, 2).byte().numpy()
