"""Where a run's curves and pictures go. A logger that fails never ends the run."""

import importlib.util
import io
import os
import socket
import textwrap
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import xxhash
from PIL import Image

from trainer.system.console import say
from trainer.system.errors import UserError, missing_extra
from trainer.training.run_folder import config_text

TENSORBOARD = "tensorboard"


class Logger(Protocol):
    def scalars(self, values: Mapping[str, float], step: int) -> None: ...

    def image(self, name: str, pixels: np.ndarray, step: int) -> None: ...

    def close(self, has_failed: bool) -> None: ...


class TensorBoardLogger:
    """Appends each event itself. torch's writer has a thread that dies at the first failure."""

    def __init__(self, folder: Path, settings: dict[str, Any], step: int) -> None:
        from tensorboard.compat.proto import event_pb2  # type: ignore[import-untyped]
        from torch.utils.tensorboard.summary import text

        self._protos: Any = event_pb2
        name = f"events.out.tfevents.{int(time.time()):010}.{socket.gethostname()}.{os.getpid()}"
        self._path = folder / TENSORBOARD / name
        self._write(file_version="brain.Event:2")
        # What a killed run logged after its last checkpoint is about to happen again.
        restart = self._protos.SessionLog(status=self._protos.SessionLog.START)
        self._write(step=step + 1, session_log=restart)
        # Indented, so that TensorBoard shows users' paths as text and not as Markdown.
        self._write(summary=text("config", textwrap.indent(config_text(settings), "    ")))

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        entries = [{"tag": name, "simple_value": value} for name, value in values.items()]
        self._write(step=step, summary={"value": entries})

    def image(self, name: str, pixels: np.ndarray, step: int) -> None:
        # TensorBoard computes its checksums in Python, so a PNG would hold up the next steps.
        encoded = io.BytesIO()
        Image.fromarray(pixels).save(encoded, "JPEG", quality=90)
        height, width, _ = pixels.shape
        image = {"height": height, "width": width, "encoded_image_string": encoded.getvalue()}
        self._write(step=step, summary={"value": [{"tag": name, "image": image}]})

    def close(self, has_failed: bool) -> None:
        pass

    def _write(self, **contents: Any) -> None:
        from tensorboard.summary.writer import record_writer  # type: ignore[import-untyped]

        self._path.parent.mkdir(exist_ok=True)
        event = self._protos.Event(wall_time=time.time(), **contents)
        with self._path.open("ab") as file:
            record_writer.RecordWriter(file).write(event.SerializeToString())


class WandbLogger:
    """W&B's own variables choose the project, the account and the offline mode."""

    def __init__(self, folder: Path, settings: dict[str, Any], step: int) -> None:
        import wandb

        self._wandb: Any = wandb
        # A resumed run goes on under the ID that it began with.
        record = folder / "wandb" / "run_id"
        if not (step and record.exists()):
            record.parent.mkdir(exist_ok=True)
            record.write_text(xxhash.xxh3_64_hexdigest(os.urandom(8)))
        self._run = self._wandb.init(
            project=os.environ.get("WANDB_PROJECT", "trainer"),
            name=folder.resolve().name,
            id=record.read_text(),
            resume="allow",
            reinit="create_new",  # a run that the caller has open stays the caller's
            dir=folder,
            config=settings,
            settings={"console": "off", "quiet": True},
        )
        # W&B's own step never goes back, and a killed run repeats some steps.
        self._run.define_metric("*", step_metric="step")

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        self._run.log({**values, "step": step})

    def image(self, name: str, pixels: np.ndarray, step: int) -> None:
        self._run.log({name: self._wandb.Image(Image.fromarray(pixels)), "step": step})

    def close(self, has_failed: bool) -> None:
        self._run.finish(exit_code=int(has_failed))


LOGGERS: dict[str, Callable[[Path, dict[str, Any], int], Logger]] = {
    TENSORBOARD: TensorBoardLogger,
    "wandb": WandbLogger,
}


def check_loggers(names: Sequence[str]) -> None:
    for name in names:
        if name not in LOGGERS:
            raise UserError(f"log=[{name}] is not one of {', '.join(LOGGERS)}")
    if "wandb" in names and not importlib.util.find_spec("wandb"):
        raise missing_extra("log=[wandb]", "wandb")


class Loggers:
    """Sends each record to every logger, and names a failing one once."""

    def __init__(
        self, names: Sequence[str], folder: Path, settings: dict[str, Any], step: int
    ) -> None:
        self._loggers: dict[str, Logger] = {}
        self._failed: set[str] = set()
        for name in names:
            try:
                self._loggers[name] = LOGGERS[name](folder, settings, step)
            except Exception as error:
                self._warn(name, error)

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        self._send(lambda logger: logger.scalars(values, step))

    def image(self, name: str, draw: Callable[[], np.ndarray], step: int) -> None:
        if self._loggers:
            with suppress(UserError):  # not every network has a first convolution to draw
                pixels = draw()
                self._send(lambda logger: logger.image(name, pixels, step))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._send(lambda logger: logger.close(has_failed=error is not None))

    def _send(self, action: Callable[[Logger], None]) -> None:
        for name, logger in self._loggers.items():
            try:
                action(logger)
            except Exception as error:  # a full disk, a moved folder, or W&B's own errors
                self._warn(name, error)

    def _warn(self, name: str, error: Exception) -> None:
        if name not in self._failed:
            self._failed.add(name)
            say(f"warning: cannot log to {name} ({error}); training goes on")
