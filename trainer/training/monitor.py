"""What a run shows: its opening lines, the progress bar, warnings and TensorBoard."""

import textwrap
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainer.analysis.filters import first_layer
from trainer.evaluation.scoring import describe
from trainer.system.console import progress, say
from trainer.training.run_folder import TENSORBOARD, config_text
from trainer.training.setup import Job

# The loss is compared with chance from this step on, or from half-way through a shorter run.
PATIENCE_STEPS, WINDOW_STEPS, NEAR_CHANCE = 2000, 50, 0.98
SLOW_LOADER_SHARE = 0.25


@contextmanager
def monitoring(job: Job, step: int, is_leader: bool) -> Iterator["Monitor"]:
    writer: Any = _Nowhere()
    if is_leader:
        from torch.utils.tensorboard import SummaryWriter

        # What a killed run logged after its last checkpoint is about to happen again.
        writer = SummaryWriter(str(job.folder / TENSORBOARD), purge_step=step + 1)
    batch = job.config.batch_size
    try:
        with progress(
            "train", job.sampler.steps * batch, initial=step * batch, smoothing=0.1
        ) as bar:
            yield Monitor(job, writer, bar)
    finally:
        writer.close()


class _Nowhere:
    def __getattr__(self, name: str) -> Any:
        return lambda *arguments, **options: None


def announce(job: Job, step: int) -> None:
    config, train, sampler = job.config, job.splits.train, job.sampler
    model, optimizer = config.model.arch or config.model.name, config.optimizer
    passes = f" in {config.accumulate} passes" if config.accumulate > 1 else ""
    compiled = ", compiled" * bool(config.compile)
    say(f"model: {model} at {sampler.crop} px on {job.hardware}{compiled}")
    say(f"data: {len(train):,} + {len(job.splits.val):,} images in {len(train.classes):,} classes")
    say(
        f"plan: {config.epochs} epochs of {sampler.steps_per_epoch:,} steps, "
        f"batch {config.batch_size}{passes}, "
        f"{optimizer.name} at rate {optimizer.lr:.4g} ({config.schedule.name})"
    )
    say(f"run folder: {job.folder}" + (f", resuming at step {step:,}" if step else ""))


class Monitor:
    def __init__(self, job: Job, writer: Any, bar: Any) -> None:
        self.config, self.sampler, self.writer, self.bar = job.config, job.sampler, writer, bar
        shares = np.bincount(job.splits.train.labels) / len(job.splits.train)
        # The loss of a network that knows only how common each class is.
        self.chance = float(
            -(shares * np.log(shares, out=np.zeros_like(shares), where=shares > 0)).sum()
        )
        self.recent: deque[float] = deque(maxlen=max(1, min(WINDOW_STEPS, self.sampler.steps // 4)))
        self.warned: set[str] = set()
        # Indented, so that TensorBoard shows users' paths as text and not as Markdown.
        writer.add_text("config", textwrap.indent(config_text(job.config), "    "), 0)

    def stepped(self) -> None:
        self.bar.update(self.config.batch_size)

    def samples(self, images: Tensor, step: int) -> None:
        shown = images[:16].float().cpu()
        scaled = (shown - shown.min()) / (shown.max() - shown.min() + 1e-9)
        self.writer.add_images(
            "augmented", torch.nn.functional.interpolate(scaled, 112, mode="area"), step + 1
        )

    def steps(
        self, step: int, losses: np.ndarray, lr: float, seconds: float, waited: float
    ) -> None:
        """`losses` has a row for each step since the last call."""
        total, main, *aux = losses.mean(0)
        values = {
            "loss/total": total,
            "loss/main": main,
            **{f"loss/aux{number}": loss for number, loss in enumerate(aux, 1)},
            "train/lr": lr,
            "speed/images_per_second": len(losses) * self.config.batch_size / seconds,
            "speed/data_wait": waited / seconds,
        }
        for name, value in values.items():
            self.writer.add_scalar(name, value, step)
        epoch = (step - 1) // self.sampler.steps_per_epoch + 1
        self.bar.set_description(f"epoch {epoch}/{self.config.epochs}", refresh=False)
        self.bar.set_postfix_str(f"loss {main:.3f}", refresh=False)
        self.recent.extend(losses[:, 1])
        is_late = step >= min(PATIENCE_STEPS, self.sampler.steps // 2 + 1)
        if is_late and np.mean(self.recent) > NEAR_CHANCE * self.chance:
            self._warn_once(
                "chance",
                f"after {step:,} steps the loss ({np.mean(self.recent):.2f}) is no better than "
                f"chance ({self.chance:.2f}); check the labels, or try another optimizer.lr",
            )

    def epoch(self, line: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        for name in ("loss", "top1", "top5"):
            if line[f"val_{name}"] is not None:
                self.writer.add_scalar(f"val/{name}", line[f"val_{name}"], line["step"])
        picture = first_layer(self.config.model, weights).picture
        self.writer.add_image("filters", picture, line["step"], dataformats="HWC")
        self.writer.flush()
        left_out = f" ({line['val_unreadable']} unreadable)" if line["val_unreadable"] else ""
        say(
            f"epoch {line['epoch']}/{self.config.epochs}: loss {line['train_loss']:.3f}, "
            f"{describe(line['val_top1'], line['val_top5'], line['val_images'])}{left_out}, "
            f"{line['images_per_second']:,.0f} img/s"
        )
        if line["data_wait"] > SLOW_LOADER_SHARE:
            self._warn_once(
                "loader",
                f"the loader is the limit: {line['data_wait']:.0%} of the time went on waiting "
                "for data; raise data.workers, or train on the output of `trainer pack`",
            )

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self.warned:
            self.warned.add(topic)
            say(f"warning: {message}")
