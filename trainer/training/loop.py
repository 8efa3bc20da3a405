"""The training loop: the same for every model, placement and layout."""

import math
import os
import signal
import time
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainer.config.setting import as_dict
from trainer.data.loading.feed import training_batches
from trainer.data.loading.source import BatchSource, open_source
from trainer.data.loading.unreadable import UnreadableFiles
from trainer.data.transforms.colour import TrainingInput
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.evaluation.classifier import Classifier, Inference
from trainer.evaluation.scoring import score
from trainer.parallel.mesh import Mesh
from trainer.system.errors import Interrupted, UserError
from trainer.system.hardware import Runtime, choose_runtime, tune_process
from trainer.system.processes import on_stop_signal
from trainer.training import run_folder
from trainer.training.learner import Learner
from trainer.training.memory import check_host_memory, explaining_out_of_memory
from trainer.training.monitor import Monitor, announce, monitoring
from trainer.training.schedule import lr_factor
from trainer.training.setup import Job
from trainer.training.state import Progress
from trainer.weights.checkpoint import LAST, Checkpoint

# Losses are read from the device, which waits for it, only this often.
REPORT_STEPS, REPORT_SECONDS = 25, 5


def train_rank(mesh: Mesh, job: Job) -> list[dict[str, Any]]:
    """Returns the lines of metrics.jsonl."""
    config, signals = job.config, list[int]()
    with on_stop_signal(signals.append), explaining_out_of_memory(config):
        runtime = choose_runtime(config.device, config.precision)
        tune_process(runtime)
        progress = Progress.restore(job.start.get("progress"))
        announce(job, progress.step)
        with open_source(job.splits.train, config.data, runtime.device) as source:
            learner = Learner(
                config, len(job.splits.train.classes), runtime, mesh, job.start["model"]
            )
            if "progress" in job.start:
                learner.load_state_dict(job.start)
            # The whole network's weights and momentum are not needed again.
            for key in ("model", "live_model", "optimizer"):
                job.start.pop(key, None)
            check_host_memory(
                learner, job.sampler.crop, int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
            )
            if mesh.is_leader:
                run_folder.write_config(job.folder, config)
            with monitoring(job, progress.step, mesh.is_leader) as monitor:
                Loop(job, learner, source, monitor, progress, signals).run()
    return progress.history


class Loop:
    def __init__(
        self,
        job: Job,
        learner: Learner,
        source: BatchSource,
        monitor: Monitor,
        progress: Progress,
        signals: list[int],
    ) -> None:
        self.job, self.config, self.sampler, self.mesh = job, job.config, job.sampler, learner.mesh
        self.learner, self.source, self.monitor = learner, source, monitor
        self.progress, self.signals = progress, signals
        preprocessing = Preprocessing(**job.start["preprocessing"])
        self.to_input = TrainingInput(
            preprocessing, job.config.augment, job.start["colour_axes"], source.device
        )
        self.bad_train = UnreadableFiles(job.splits.train, self.config.data.max_unreadable)
        self.bad_val = UnreadableFiles(job.splits.val, self.config.data.max_unreadable)
        self.bad_train.rows.update(progress.unreadable)
        # Since the last report:
        self.losses: list[Tensor] = []
        self.failures: dict[int, str] = {}
        self.waited = 0.0
        self.reported_at = self.saved_at = time.monotonic()

    def run(self) -> None:
        while len(self.progress.history) < self.config.epochs:
            if self.progress.epoch.steps < self.sampler.steps_per_epoch:
                self.train_epoch()
            scores = self.validate()
            lr = self.learner.updater.lr
            line = self.progress.close_epoch(lr, self.config.batch_size, scores)
            if state := self.save():
                self.monitor.epoch(line, state["model"])

    def train_epoch(self) -> None:
        progress, sampler, peak = self.progress, self.sampler, self.config.optimizer.lr or 0
        top1 = [line["val_top1"] for line in progress.history]
        self.learner.resume_training()
        self.reported_at = time.monotonic()
        batches = training_batches(
            self.source,
            self.job.splits.train,
            sampler,
            progress.step,
            self.mesh.data_rank,
            self.mesh.data_size,
        )
        for pixels, labels, draws, failures, waited in batches:
            images = self.to_input(pixels, draws).normalized()
            step = progress.step
            if step % sampler.steps_per_epoch == 0:
                self.monitor.samples(images, step)
            factor = lr_factor(
                self.config.schedule, step, sampler.steps, sampler.steps_per_epoch, top1
            )
            self.losses.append(self.learner.step(images, labels, step, peak * factor))
            self.failures |= failures
            self.waited += waited
            progress.step += 1
            self.monitor.stepped()
            self.pause()
        self.report()

    def pause(self) -> None:
        """Between steps: report, save or stop, on all ranks together if any one wants to."""
        now = time.monotonic()
        stop, save, report = self.mesh.all_reduce_max(
            self.signals[0] if self.signals else 0,
            now - self.saved_at >= 60 * self.config.save_minutes,
            now - self.reported_at >= REPORT_SECONDS or len(self.losses) >= REPORT_STEPS,
        )
        if stop or save or report:
            self.report()
        if stop or save:
            self.save()
        if stop:
            self.mesh.all_reduce_max(0)  # nobody leaves before the leader has saved
            raise Interrupted(
                stop,
                f"{signal.Signals(stop).name}: saved at step {self.progress.step:,}; the same "
                f"command with output={self.job.folder} continues",
            )

    def report(self) -> None:
        if not self.losses:
            return
        mine = torch.stack(self.losses).cpu(), self.failures, self.waited
        shares, failures, waits = zip(*self.mesh.gather(mine), strict=True)
        losses = torch.stack(shares).double().sum(0).numpy()
        if (bad := np.flatnonzero(~np.isfinite(losses).all(1))).size:
            raise self._diverged("loss", self.progress.step - len(losses) + int(bad[0]) + 1)
        for theirs in failures:
            self.bad_train.add(theirs)
        now, totals = time.monotonic(), self.progress.epoch
        for row in losses:
            totals.add(row.tolist())
        totals.seconds += now - self.reported_at
        totals.waited += max(waits)
        self.progress.unreadable = sorted(self.bad_train.rows)
        lr = self.learner.updater.lr
        self.monitor.steps(self.progress.step, losses, lr, now - self.reported_at, max(waits))
        self.losses, self.failures, self.waited, self.reported_at = [], {}, 0.0, now

    def validate(self) -> dict[str, Any]:
        """In fp32, so that `eval` gives the same score."""
        preprocessing = Preprocessing(**self.job.start["preprocessing"])
        classifier = Classifier(self.learner.model_for_validation(), preprocessing)
        inference = Inference([classifier], Runtime(self.learner.runtime.device, "fp32"))
        scores = score(inference, self.bad_val, self.source, self.mesh, self.pause)
        summary = scores.summary()
        if not math.isfinite(summary["loss"]):
            raise self._diverged("validation loss", self.progress.step)
        return summary | {"unreadable": len(scores.unreadable)}

    def save(self) -> Checkpoint | None:
        """Returns what the leader saved."""
        job, progress = self.job, self.progress
        state = self.learner.state_dict() if self.mesh.data_rank == 0 else {}
        # The last step's loss was finite, but the update after it need not have been.
        weights = (state.get("live_model") or state.get("model", {})).values()
        if self.mesh.all_reduce_max(not all(each.sum().isfinite() for each in weights))[0]:
            raise self._diverged("update", progress.step)
        if self.mesh.is_leader:
            state |= {
                "classes": job.splits.train.classes,
                "config": as_dict(self.config),
                "preprocessing": job.start["preprocessing"],
                "colour_axes": job.start["colour_axes"],
                "held_out": job.splits.val.names() if job.splits.val.held_out else [],
                "fingerprint": job.fingerprint,
                "hardware": job.hardware,
                "epoch": len(progress.history),
                "step": progress.step,
                "progress": asdict(progress),
            }
            run_folder.save(job.folder, state)
        self.saved_at = time.monotonic()
        return state if self.mesh.is_leader else None

    def _diverged(self, what: str, step: int) -> UserError:
        last = self.job.folder / LAST
        kept = f"; {last} is the last good checkpoint" if last.exists() else ""
        return UserError(
            f"the {what} is not finite at step {step:,}; lower optimizer.lr or set clip_norm{kept}"
        )
