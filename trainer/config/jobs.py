"""A command line -> the jobs that it asks for, and how a sweep runs them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from trainer.config import GROUPS
from trainer.config.arguments import Arguments
from trainer.config.experiments import find_file, read_experiments
from trainer.config.layers import as_layer, expanded_path, literal, unescaped
from trainer.config.overrides import FILE_KEY, check_job_count, parse_word
from trainer.config.schema import FIELDS
from trainer.config.setting import Job
from trainer.system.errors import UserError
from trainer.system.processes import usable_cores


class Jobs(NamedTuple):
    each: list[Job]
    is_sweep: bool
    # How many run at a time.
    at_once: int


def jobs_of(command: str, arguments: Arguments, keywords: Mapping[str, Any]) -> Jobs:
    """A job for each combination of the files and values. A repeated key has its last value."""
    folders, is_sweep = tuple(arguments.folders), arguments.multirun
    from_python = as_layer(command, literal(keywords))
    files: list[list[Any]] = [[literal(_named_file(command, arguments))]]
    swept: dict[str, list[Any]] = {}
    for word in arguments.overrides:
        key, values = parse_word(command, _as_file_word(command, word, folders), arguments)
        if key == FILE_KEY:
            files.append(values)
        else:
            swept.pop(key, None)
            swept[key] = values
    files.append([from_python.pop(FILE_KEY, None)])
    [launcher] = swept.pop("hydra/launcher", ["basic"])
    [n_jobs] = swept.pop("hydra.launcher.n_jobs", [None])
    at_once = _at_once(launcher, n_jobs, is_sweep)
    check_job_count(math.prod(map(len, [*files, *swept.values()])))

    jobs: list[Job] = []
    shared = Job(command, folders=folders, in_sweep=is_sweep)
    for names in itertools.product(*files):
        paths = [expanded_path(FILE_KEY, name) for name in names if name is not None]
        from_file = read_experiments(command, [Path(unescaped(str(p))) for p in paths], folders)
        for chosen in itertools.product(*swept.values()):
            typed = as_layer(command, dict(zip(swept, chosen, strict=True))) | from_python
            jobs.append(replace(shared, from_file=from_file, typed=typed, number=len(jobs)))
    return Jobs(jobs, is_sweep, at_once)


def _named_file(command: str, arguments: Arguments) -> Path | None:
    """The file of --config-name, or else the command's own in a --config-dir."""
    name, folders = arguments.config_name, arguments.folders
    path = find_file(name or command, folders or (["."] if name else []))
    if not path and name not in (None, command):
        raise UserError(f"there is no {name} settings file in {', '.join(folders) or Path.cwd()}")
    return path


def _as_file_word(command: str, word: str, folders: Sequence[str]) -> str:
    """Hydra's `+experiment=NAME` means experiment/NAME.yaml in a --config-dir."""
    group, _, options = word.lstrip("+").partition("=")
    if not word.startswith("+") or group in (*GROUPS, *FIELDS[command]):
        return word
    paths = [find_file(f"{group}/{option}", folders) for option in options.split(",")]
    return f"{FILE_KEY}={','.join(map(str, paths))}" if all(paths) else word


def _at_once(launcher: object, n_jobs: object, is_sweep: bool) -> int:
    if launcher == "basic":
        if n_jobs is not None:
            raise UserError("hydra.launcher.n_jobs needs hydra/launcher=joblib")
        return 1
    if launcher != "joblib":
        raise UserError(
            f"hydra/launcher={launcher} is not supported",
            "use hydra/launcher=joblib, or submit each job as a command of its own",
        )
    if not is_sweep:
        raise UserError("hydra/launcher=joblib runs the jobs of a sweep", "add --multirun")
    if not isinstance(n_jobs, int | None) or n_jobs == 0:
        raise UserError(f"hydra.launcher.n_jobs={n_jobs} must be 1 or more, or -1 for every core")
    n_jobs = n_jobs or -1
    # As joblib counts: -1 is every core, and -2 all but one.
    return n_jobs if n_jobs > 0 else max(1, usable_cores() + 1 + n_jobs)
