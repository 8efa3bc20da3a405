"""A user's YAML file of settings, or a run's config.yaml, as a layer of settings."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import MISSING
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainer.config import GROUPS
from trainer.config.overrides import Layer, as_layer, literal, overlaid
from trainer.config.schema import FIELDS, SCHEMAS
from trainer.config.setting import Affects, as_dict, field_default, flatten
from trainer.system.errors import UserError

_RUN_FILE = "config.yaml"
_WORKED_OUT = "# worked out: "
_MAY_BE_WORKED_OUT = ("optimizer.lr", "optimizer.muon_decay", "data.crop", "recipe.lr")
# A run's file has a value for each of these, which no partial file or --cfg job has.
_IN_EVERY_RUN = (
    "model",
    "optimizer",
    "schedule",
    "optimizer.lr",
    "recipe.lr",
    "data.crop",
    "output",
)
# The share of the recipe's learning rate at which version 0.1.0 fine-tuned.
_FIRST_FINE_TUNING_SCALE = 0.5


class Experiment(NamedTuple):
    settings: Layer
    # What the earlier run took from its recipe. It applies again, but nobody asked for it.
    implied: Layer
    repeats_run: bool


def worked_out_comment(config: Any) -> str:
    """A line for a run's config.yaml. A new run from it works these out again, unless edited."""
    values = flatten(as_dict(config))
    job = config.given.job
    # A resumed run remembers only which keys were given.
    asked = job.from_file | job.typed if job else dict.fromkeys(config.given.keys, True)
    derived = {key: values.get(key) for key in _MAY_BE_WORKED_OUT if asked.get(key) is None}
    return f"{_WORKED_OUT}{json.dumps(derived | {'output': config.output})}\n"


def find_file(name: str, folders: Sequence[str]) -> Path | None:
    """Hydra's --config-name may leave out the suffix."""
    paths = (Path(folder, name + suffix) for folder in folders for suffix in (".yaml", ".yml", ""))
    return next(filter(Path.is_file, paths), None)


def read_experiments(command: str, paths: Sequence[Path], folders: Sequence[str]) -> Experiment:
    """Later files win."""
    merged = Experiment({}, {}, repeats_run=False)
    for path in paths:
        read = _read(command, path, folders)
        merged = Experiment(
            overlaid(merged.settings, read.settings),
            merged.implied | read.implied,
            merged.repeats_run or read.repeats_run,
        )
    return merged


def _read(command: str, path: Path, folders: Sequence[str]) -> Experiment:
    if path.is_dir():
        path /= _RUN_FILE
    settings = _with_includes(command, path, folders, ())
    if any(settings.get(key) is None for key in _IN_EVERY_RUN):
        return Experiment(settings, {}, repeats_run=False)
    worked_out = _worked_out(path, settings)
    implied = {"recipe.lr": settings["recipe.lr"]} if "recipe.lr" in worked_out else {}
    for key in (*worked_out, "json", "resume"):
        settings.pop(key, None)
    return Experiment(_older_defaults(command, settings) | settings, implied, repeats_run=True)


def _with_includes(
    command: str, path: Path, folders: Sequence[str], including: tuple[Path, ...]
) -> Layer:
    """Follows Hydra's `defaults:` list of group options and other files."""
    if path.resolve() in including:
        raise UserError(f"{path} includes itself through its defaults list")
    own = _load(path)
    entries = own.pop("defaults", None) or []
    if not isinstance(entries, list):
        raise UserError(f"defaults in {path} must be a list")
    if "_self_" not in entries:
        entries.append("_self_")
    settings: Layer = {}
    for entry in entries:
        if entry == "_self_":
            settings = overlaid(settings, as_layer(command, own))
            continue
        name = str(entry).lstrip("/")
        if isinstance(entry, dict) and len(entry) == 1:
            [(keywords, option)] = entry.items()
            group = str(keywords).rpartition(" ")[2].lstrip("/")  # as in "override /model"
            if group in GROUPS or group.startswith("hydra/"):
                settings = overlaid(settings, {group: option})
                continue
            name = f"{group}/{option}"
        included = find_file(name, (str(path.parent), *folders))
        if name in SCHEMAS and (included is None or included.samefile(path)):
            continue  # the command's own defaults, which are always there
        if included is None:
            raise UserError(f"{path} lists {name} in its defaults, but no {name}.yaml is beside it")
        layer = _with_includes(command, included, folders, (*including, path.resolve()))
        settings = overlaid(settings, layer)
    return settings


def _load(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"the settings file {path} does not exist")
    try:
        settings: Any = OmegaConf.to_container(OmegaConf.load(path))
    except (yaml.YAMLError, OmegaConfBaseException, OSError, UnicodeError) as error:
        raise UserError(f"cannot read {path} as YAML: {' '.join(str(error).split())}") from error
    if not isinstance(settings, dict) or any("=" in str(key) for key in settings):
        raise UserError(f"{path} must hold lines of `key: value`, such as `epochs: 30`")
    return settings


def _worked_out(path: Path, settings: Layer) -> list[str]:
    """The keys whose values the earlier run chose for itself, and its folder."""
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith(_WORKED_OUT):
            with suppress(json.JSONDecodeError):  # the line was edited
                recorded = json.loads(line.removeprefix(_WORKED_OUT))
                return [key for key, value in recorded.items() if _same(settings.get(key), value)]
    # Version 0.1.0 wrote no such line.
    keys = ["compile"]
    is_in_run_folder = path.name == _RUN_FILE and path.with_name("last.pt").exists()
    if is_in_run_folder or Path(str(settings["output"]), _RUN_FILE).exists():
        keys.append("output")
    if _has_scaled_lr(settings):
        keys.append("optimizer.lr")
    if not settings.get("init") and settings["data.crop"] == settings.get("model.size"):
        keys.append("data.crop")
    return keys


def _same(setting: object, recorded: object) -> bool:
    """A path that exists has been escaped."""
    return setting in (recorded, literal(recorded))


def _has_scaled_lr(settings: Layer) -> bool:
    try:
        scaled = settings["recipe.lr"] * settings["batch_size"] / settings["recipe.batch_size"]
        if settings.get("init"):
            scaled *= _FIRST_FINE_TUNING_SCALE
        return math.isclose(settings["optimizer.lr"], scaled)
    except (KeyError, TypeError, ZeroDivisionError):
        return False  # an edited file, whose values are checked later


def _older_defaults(command: str, settings: Layer) -> Layer:
    """A setting that is newer than the run takes the value that describes what the run did."""
    older = {}
    for key, member in FIELDS[command].items():
        default = field_default(member)
        is_new = key not in settings and key not in (*GROUPS, *_MAY_BE_WORKED_OUT)
        is_value = default is not MISSING and default != {} and not key.endswith(".name")
        if is_new and is_value and member.metadata["setting"].affects is Affects.RESULT:
            older[key] = default
    return older
