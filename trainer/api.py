"""The Python API. Each function imports what it needs, so that `import trainer` stays light."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, overload

from trainer.system.errors import UserError

if TYPE_CHECKING:
    from trainer.config.jobs import Jobs
    from trainer.evaluation.predictor import Predictor
    from trainer.training.epoch_loader import EpochLoader

PathName = str | os.PathLike[str]
Multirun = Literal["--multirun", "-m"]


@overload
def train(flag: Multirun, /, *words: str, **settings: Any) -> list[dict[str, Any]]: ...
@overload
def train(*words: str, **settings: Any) -> dict[str, Any]: ...
def train(*words: str, **settings: Any) -> Any:
    """Train a network, and return what `trainer json=true` prints: `output`, `top1` and so on.

    Settings are the command line's words, or keywords with a dict for dotted keys:
    `train("model=googlenet", data={"root": "photos/"}, epochs=5)`. A sweep returns a list,
    in which a job that failed has only the key `error`.
    """
    return _run("train", words, settings)


@overload
def evaluate(flag: Multirun, /, *words: str, **settings: Any) -> list[dict[str, Any]]: ...
@overload
def evaluate(*words: str, **settings: Any) -> dict[str, Any]: ...
def evaluate(*words: str, **settings: Any) -> Any:
    """Score a checkpoint, and return what `trainer eval json=true` prints.

    `evaluate("checkpoint=runs/a", "data.root=photos/", crops=10)`
    """
    return _run("eval", words, settings)


def load(
    *checkpoints: PathName,
    device: str = "auto",
    plugins: PathName | Iterable[PathName] = (),
    model: str | Mapping[str, Any] | None = None,
    weights: Literal["averaged", "live"] = "averaged",
) -> Predictor:
    """Load a run folder, a weights file or `pretrained:NAME`. Several make an ensemble.

    `plugins` are imported first, for a network that one of them registers. `model` names the
    network in a weights file that does not say so itself. `weights` chooses in a file with both.
    """
    from trainer.evaluation.classifier import read_ensemble
    from trainer.evaluation.predictor import Predictor
    from trainer.system.hardware import choose_runtime
    from trainer.system.plugins import import_plugins

    if not checkpoints:
        raise UserError("load needs a run folder, a weights file or pretrained:NAME")
    references = [os.path.expanduser(checkpoint) for checkpoint in checkpoints]
    listed: Iterable[PathName] = [plugins] if isinstance(plugins, str | os.PathLike) else plugins
    with _as_user_errors():
        import_plugins(os.fspath(plugin) for plugin in listed)
        described = None
        if model is not None or weights != "averaged":
            settings = {"checkpoint": references, "model": model, "weights": weights}
            described = _one_config("filters", (), settings).model
        runtime = choose_runtime(str(device), "fp32")
        return Predictor(read_ensemble(references, described, weights), runtime)


def loader(*words: str, split: str = "train", **settings: Any) -> EpochLoader:
    """Batches of normalised images and their labels, on the device. Each pass is a new epoch.

    It takes the settings of `train`: `loader("data.root=photos/", batch_size=64, split="val")`.
    Under DDP each rank gets its share of every batch.
    """
    from trainer.training.epoch_loader import EpochLoader

    others = []
    for word in words:
        if str(word).startswith("split="):
            split = word.removeprefix("split=")
        else:
            others.append(word)
    with _as_user_errors():
        return EpochLoader(_one_config("train", others, settings), split)


def _run(command: str, words: Sequence[str], settings: Mapping[str, Any]) -> Any:
    from trainer.commands import run_command
    from trainer.sweep import run_sweep
    from trainer.system.environment import adopt_slurm, restored_environment

    with _as_user_errors(), restored_environment():
        adopt_slurm()
        jobs, configs = _composed(command, words, settings)
        if not jobs.is_sweep:
            result = run_command(command, configs[0])
            return result and result.value
        outcomes = [outcome for _, outcome in run_sweep(command, configs, jobs.at_once)]
        failures = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        for failure in failures:
            if len(failures) == len(outcomes) or not isinstance(failure, UserError | OSError):
                raise failure
    return [
        {"error": str(outcome)} if isinstance(outcome, Exception) else outcome and outcome.value
        for outcome in outcomes
    ]


def _one_config(command: str, words: Sequence[str], settings: Mapping[str, Any]) -> Any:
    jobs, configs = _composed(command, words, settings)
    if jobs.is_sweep:
        raise UserError("only train and evaluate take --multirun")
    return configs[0]


def _composed(
    command: str, words: Sequence[str], settings: Mapping[str, Any]
) -> tuple[Jobs, list[Any]]:
    from trainer.config.arguments import parse_arguments
    from trainer.config.compose import compose_jobs
    from trainer.config.jobs import jobs_of

    for word in words:
        if not isinstance(word, str):
            raise UserError(f"{word!r} is not a key=value word", "give it as a keyword")
    arguments = parse_arguments(words)
    if arguments.prints_settings:
        raise UserError("--cfg is for the command line")
    jobs = jobs_of(command, arguments, settings)
    return jobs, compose_jobs(jobs.each)


@contextmanager
def _as_user_errors() -> Iterator[None]:
    """The command line reports a missing or unreadable file as the user's mistake too."""
    try:
        yield
    except OSError as error:
        raise UserError(str(error)) from error
