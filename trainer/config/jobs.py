"""A command line -> the jobs that it asks for, and how a sweep runs them."""

import itertools
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainer.config import GROUPS
from trainer.config.arguments import Arguments
from trainer.config.experiments import find_file, read_experiments
from trainer.config.overrides import FILE_KEY, Layer, as_layer, check_job_count, sweep
from trainer.config.schema import FIELDS
from trainer.config.setting import Job
from trainer.config.yaml_text import literal, unescaped
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.system.processes import usable_cores

_SWEPT = "hydra.sweeper.params."
_LAUNCHER = "hydra/launcher"


@dataclass(frozen=True)
class Jobs:
    each: list[Job]
    is_sweep: bool
    # How many run at a time.
    at_once: int


def jobs_of(command: str, arguments: Arguments, keywords: Mapping[str, Any]) -> Jobs:
    folders = arguments.folders
    from_python = as_layer(command, literal(keywords))
    words = [_as_file_word(command, word, folders) for word in arguments.overrides]
    experiments = _experiments(command, arguments, words, from_python.pop(FILE_KEY, None))
    words = [word for word in words if not _names_file(word)]

    # Hydra's own keys can turn the command into a sweep, so they are read first.
    [typed] = sweep(command, filter(_is_hydras, words), arguments.multirun, folders)
    asked = experiments[0] | typed | from_python
    hydra = {key: value for key, value in asked.items() if _is_hydras(key)}
    is_sweep = arguments.multirun or str(hydra.get("hydra.mode")).upper() == "MULTIRUN"
    swept = [f"{key.removeprefix(_SWEPT)}={hydra[key]}" for key in hydra if key.startswith(_SWEPT)]
    if swept and not is_sweep:
        raise UserError("hydra.sweeper.params describes a sweep", "add --multirun")

    typed_layers = sweep(command, swept + words, is_sweep, folders)
    check_job_count(len(experiments) * len(typed_layers))
    started = time.localtime()
    jobs = [
        Job(
            command,
            from_file=_without_hydras(experiment),
            typed=_without_hydras(typed | from_python),
            folders=folders,
            number=number,
            in_sweep=is_sweep,
            started=started,
        )
        for number, (experiment, typed) in enumerate(itertools.product(experiments, typed_layers))
    ]
    return Jobs(jobs, is_sweep, _at_once(hydra, is_sweep))


def _experiments(
    command: str, arguments: Arguments, words: Sequence[str], keyword: object
) -> list[Layer]:
    """What the files say, for each combination of those that are swept."""
    folders = arguments.folders
    alternatives: list[list[Any]] = []
    name = arguments.config_name or command
    if path := find_file(name, folders or (["."] if arguments.config_name else [])):
        alternatives.append([literal(path)])
    elif name != command:
        raise UserError(f"there is no {name} settings file in {', '.join(folders) or Path.cwd()}")
    for word in filter(_names_file, words):
        layers = sweep(command, [word], arguments.multirun, folders)
        alternatives.append([layer[FILE_KEY] for layer in layers])
    alternatives.append([keyword])
    check_job_count(math.prod(map(len, alternatives)))
    return [
        read_experiments(command, [Path(unescaped(str(name))) for name in names if name], folders)
        for names in itertools.product(*alternatives)
    ]


def _names_file(word: str) -> bool:
    return word.lstrip("+").startswith(f"{FILE_KEY}=")


def _as_file_word(command: str, word: str, folders: Sequence[str]) -> str:
    """Hydra's `+experiment=NAME` means experiment/NAME.yaml in a --config-dir."""
    group, _, options = word.lstrip("+").partition("=")
    if not word.startswith("+") or group in (*GROUPS, *FIELDS[command]):
        return word
    paths = [find_file(f"{group}/{option}", folders) for option in options.split(",")]
    return f"{FILE_KEY}={','.join(map(str, paths))}" if all(paths) else word


def _is_hydras(key: str) -> bool:
    return key.lstrip("+").startswith(("hydra.", "hydra/"))


def _without_hydras(layer: Layer) -> Layer:
    return {key: value for key, value in layer.items() if not _is_hydras(key)}


def _at_once(hydra: Layer, is_sweep: bool) -> int:
    if (sweeper := hydra.get("hydra/sweeper", "basic")) != "basic":
        raise UserError(
            f"hydra/sweeper={sweeper} is not supported",
            "list the values, as in --multirun seed=0,1",
        )
    launcher = hydra.get(_LAUNCHER, "basic")
    if launcher not in ("basic", "joblib"):
        raise UserError(
            f"{_LAUNCHER}={launcher} is not supported",
            f"use {_LAUNCHER}=joblib, or submit each job as a command of its own",
        )
    used = (_LAUNCHER, "hydra/sweeper", "hydra.mode", _SWEPT, "hydra.launcher.n_jobs")
    if unused := [key for key in hydra if not key.startswith(used)]:
        say(f"Hydra only composes the settings here, so these do nothing: {', '.join(unused)}")
    n_jobs = hydra.get("hydra.launcher.n_jobs")
    if launcher == "basic":
        if n_jobs is not None:
            raise UserError(f"hydra.launcher.n_jobs needs {_LAUNCHER}=joblib")
        return 1
    if not is_sweep:
        raise UserError(f"{_LAUNCHER}=joblib runs the jobs of a sweep", "add --multirun")
    if n_jobs is not None and (not isinstance(n_jobs, int) or n_jobs == 0):
        raise UserError(f"hydra.launcher.n_jobs={n_jobs} must be 1 or more, or -1 for every core")
    n_jobs = n_jobs or -1
    # As joblib counts: -1 is every core, and -2 all but one.
    return n_jobs if n_jobs > 0 else max(1, usable_cores() + 1 + n_jobs)
