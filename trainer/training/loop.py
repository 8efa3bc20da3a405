"""The training loop: the same for every model, placement and layout."""

import math
import signal
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainer.data.loading.feed import TrainingBatch, training_batches
from trainer.data.loading.kept import KeptViews
from trainer.data.loading.source import BatchSource
from trainer.data.loading.unreadable import UnreadableFiles
from trainer.evaluation.classifier import Classifier, Inference
from trainer.evaluation.ranking import merit
from trainer.evaluation.scoring import score
from trainer.gpu.watchdog import Watchdog
from trainer.system.errors import Diverged, Interrupted, OutOfMemory, is_out_of_memory
from trainer.system.hardware import Runtime
from trainer.training.defaults import BYTES_PER_PIXEL
from trainer.training.monitor import Monitor
from trainer.training.resume import plugin_code, resume_command, saved_settings
from trainer.training.run_folder import BackgroundSaver
from trainer.training.schedule import lr_factor
from trainer.training.setup import PreparedRun
from trainer.training.state import Progress
from trainer.training.stepper import Stepper
from trainer.weights.checkpoint import LAST, Checkpoint, TrainingState

# Reading the losses makes the device wait. That is done after this many steps, if they took a
# second or more, and otherwise after this many seconds.
REPORT_STEPS, REPORT_SECONDS = 25, 5
NOT_VALIDATED = dict.fromkeys(("top1", "top5", "loss", "images", "balanced_top1", "unreadable"))


class Loop:
    def __init__(
        self,
        run: PreparedRun,
        stepper: Stepper,
        source: BatchSource,
        monitor: Monitor,
        saver: BackgroundSaver,
        progress: Progress,
        signals: list[int],
    ) -> None:
        self.run = run
        self.config = run.config
        self.sampler = run.sampler
        self.stepper = stepper
        self.learner = stepper.learner
        self.mesh = self.learner.mesh
        self.progress = progress
        self.source = source
        if self.mesh.size == 1:  # ranks can only stop together, at a step
            source.while_waiting = self._stop_if_signalled
        self.validation_source = KeptViews(source, run.splits.val, self._memory_to_come())
        self.monitor = monitor
        self.saver = saver
        self.signals = signals
        self.watchdog = Watchdog(source.device, self.mesh)
        self.bad_train = UnreadableFiles(run.splits.train, self.config.data.max_unreadable)
        self.bad_val = UnreadableFiles(run.splits.val, self.config.data.max_unreadable)
        self.bad_train.rows.update(progress.unreadable)
        # Since the last report:
        self.measures: list[Tensor] = []
        self.failures: dict[int, str] = {}
        self.waited = 0.0
        self.reported_at = self.saved_at = self.clocked_at = time.monotonic()

    def train(self) -> None:
        progress, config = self.progress, self.config
        batches = self.next_batches()
        while not progress.is_finished(config):
            epoch = progress.next_epoch
            if epoch and progress.epoch.steps < self.sampler.steps_per_epoch:
                self.train_epoch(batches)
                batches = self.next_batches()  # these load during the validation
            is_due = epoch % config.eval_every == 0 or epoch == config.epochs
            scores = self.validate() if is_due else NOT_VALIDATED
            self.clock()
            line = progress.close_epoch(self.learner.updater.lr, config.batch, scores)
            line["batchnorm_images"] = self.learner.batchnorm_images
            line["validation_set"] = self.run.splits.validation_digest() if is_due else None
            if state := self.save():
                self.monitor.epoch(line, state.model)
        self.saver.wait()
        # A sweep or the next fold must not start after a signal during the last save.
        (stop,) = self.mesh.all_reduce_max(self.signal_number, what="the last save")
        if stop:
            self.stop(stop)

    def _memory_to_come(self) -> int:
        """What the steps may need of the host beyond what they hold at the first validation."""
        is_after_steps = self.progress.next_epoch and not self.progress.step
        has_peaked = self.config.augment.start_scale == 1 and is_after_steps
        if has_peaked or not self.sampler.steps or self.source.device.type == "cuda":
            return 0
        images = self.config.batch // self.mesh.data_size // self.config.accumulate
        return images * self.sampler.crop**2 * BYTES_PER_PIXEL

    def _stop_if_signalled(self) -> None:
        if self.signals:
            self.pause()

    def next_batches(self) -> Iterator[TrainingBatch]:
        step, mesh = self.progress.step, self.mesh
        if step >= self.sampler.steps:
            return iter(())
        train = self.run.splits.train
        return training_batches(
            self.source, train, self.sampler, step, mesh.data_rank, mesh.data_size
        )

    def train_epoch(self, batches: Iterator[TrainingBatch]) -> None:
        progress, sampler = self.progress, self.sampler
        top1 = [merit(line, "top1") for line in progress.validated()]
        self.learner.resume_training()
        self.reported_at = time.monotonic()
        for batch in batches:
            step = progress.step
            inputs = self.learner.inputs(batch, step)
            if step % sampler.steps_per_epoch == 0:
                self.monitor.samples(self.learner.augmenter, inputs, step)
            factor = lr_factor(
                self.config.schedule,
                step,
                sampler.steps,
                sampler.steps_per_epoch,
                top1,
                progress.schedule_start,
            )
            self.measures.append(self.stepper(inputs, step, factor))
            self.watchdog.stepped()
            self.waited += batch.waited
            self.failures |= batch.failures
            progress.step += 1
            self.monitor.stepped()
            self.pause()
        self.report()

    @property
    def signal_number(self) -> int:
        return self.signals[0] if self.signals else 0

    def pause(self, has_failed: bool = False) -> None:
        """Between steps: report, save or stop, on all ranks together if any one wants to.

        A rank that `has_failed` for lack of memory makes all save the finished epoch, and raise.
        """
        self.saver.raise_if_failed()
        now = time.monotonic()
        patience = 1 if len(self.measures) >= REPORT_STEPS else REPORT_SECONDS
        stop, failed, save, report = self.mesh.all_reduce_max(
            self.signal_number,
            has_failed,
            now - self.saved_at >= 60 * self.config.save_minutes,
            now - self.reported_at >= patience,
        )
        if stop or save or report:
            self.report()
        if stop or failed or save:
            self.save()
        if failed:
            self.wait_for_save()
            raise OutOfMemory(
                f"out of memory in validation, after saving step {self.progress.step:,}",
                f"free the card of other work, and go on with: {resume_command(self.config)}",
            )
        if stop:
            self.stop(stop)

    def wait_for_save(self) -> None:
        self.saver.wait()
        self.mesh.all_reduce_max(0, what="the leader's save")  # nobody leaves before that

    def stop(self, signal_number: int) -> None:
        self.wait_for_save()
        raise Interrupted(
            signal_number,
            f"{signal.Signals(signal_number).name}: saved at step {self.progress.step:,}",
            f"the same command with output={self.run.folder} continues",
        )

    def clock(self) -> None:
        now = time.monotonic()
        self.progress.epoch.wall_seconds += now - self.clocked_at
        self.clocked_at = now

    def report(self) -> None:
        if not self.measures:
            return
        self.watchdog.wait()
        mine = torch.stack(self.measures).cpu(), self.failures, self.waited
        shares, failures, waits = zip(*self.mesh.gather(mine), strict=True)
        measures = torch.stack(shares).double().sum(0).numpy()
        if (bad := np.flatnonzero(~np.isfinite(measures).all(1))).size:
            raise self._diverged("loss", self.progress.step - len(measures) + int(bad[0]) + 1)
        for theirs in failures:
            self.bad_train.add(theirs)
        self.progress.unreadable = sorted(self.bad_train.rows)
        seconds, totals = time.monotonic() - self.reported_at, self.progress.epoch
        for accuracy, *losses in measures.tolist():
            totals.add(accuracy, losses)
        totals.seconds += seconds
        totals.waited += max(waits)
        self.monitor.steps(measures, self.learner.updater.lr, seconds, max(waits))
        self.measures, self.failures, self.waited = [], {}, 0.0
        self.reported_at += seconds

    def validate(self) -> dict[str, Any]:
        """In fp32, so that `eval` gives the same score."""
        model = self.learner.model_for_validation()
        classifier = Classifier(model, self.run.plan.preprocessing)
        assert self.run.computation
        runtime, views = Runtime(self.source.device, "fp32"), self.run.computation.validation_views
        inference = Inference([classifier], runtime, fitting_views=views)
        self.run.splits.exchange(self.mesh.gather)
        copies, scores = self.run.splits.val_copies, None
        try:
            scores = score(
                inference, self.bad_val, self.validation_source, self.mesh, self.pause, copies
            )
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        if scores is None:  # out here, where the failed pass no longer holds its memory
            self.pause(has_failed=True)
        assert scores
        summary = scores.summary()
        if not math.isfinite(summary["loss"]):
            raise self._diverged("validation loss", self.progress.step)
        return summary | {"unreadable": len(scores.unreadable)}

    def save(self) -> Checkpoint | None:
        """Starts a write, and returns what the leader is saving."""
        # The last step's loss was finite, but the update after it need not have been.
        if self.mesh.all_reduce_max(not self.learner.weights_are_finite())[0]:
            raise self._diverged("update", self.progress.step)
        self.run.splits.exchange(self.mesh.gather)
        self.saver.wait()  # so that only one snapshot is ever held
        learnt = self.learner.state_dict() if self.mesh.data_rank == 0 else None
        self.clock()
        self.saved_at = time.monotonic()
        if not (learnt and self.mesh.is_leader):
            return None
        plan, splits = self.run.plan, self.run.splits
        state = Checkpoint(
            model=learnt.pop("model"),
            classes=plan.classes,
            config=saved_settings(self.config),
            preprocessing=plan.preprocessing.as_dict(),
            held_out=splits.val.names() if splits.val.held_out else [],
            data_record=splits.record(),
            epoch=self.progress.epochs_done,
            step=self.progress.step,
            training=TrainingState(
                **learnt,
                progress=self.progress.state_dict(),
                colour_axes=plan.colour_axes,
                fingerprint=splits.fingerprint,
                hardware=self.run.hardware,
                request=self.config.request.state_dict(),
                code=plugin_code(self.config),
            ),
        )
        self.saver.start(state)
        return state

    def _diverged(self, what: str, step: int) -> Diverged:
        self.saver.wait()
        optimizer, last = self.config.optimizer, self.run.folder / LAST
        lower = [f"optimizer.lr={(optimizer.lr or 0) / 10:.3g}"]
        if optimizer.name == "muon":
            lower.append(f"optimizer.muon_lr={optimizer.muon_lr / 10:.3g}")
        advice = f"run the same command with {' '.join(lower)}, or set clip_norm"
        if last.exists():
            advice = (
                f"{last} is the last good checkpoint, and a lower rate or clip_norm can go on from "
                f"it: {resume_command(self.config, *lower)}"
            )
        return Diverged(f"the {what} is not finite at step {step:,}", advice)
