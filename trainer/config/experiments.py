"""A user's YAML file of settings, or a run's config.yaml, as a layer of settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainer.config import GROUPS, RUN_FILE
from trainer.config.groups import composed_defaults, group_options, private_hydra, read_yaml
from trainer.config.layers import Layer, as_layer, overlaid
from trainer.config.schema import SCHEMAS
from trainer.config.setting import flatten
from trainer.migrate.settings import upgraded_run_file
from trainer.system.errors import UserError

_ROOT, _FILE = "trainer_root", "trainer_file"


def find_file(name: str, folders: Sequence[str]) -> Path | None:
    """Hydra's --config-name may leave out the suffix."""
    paths = (Path(folder, name + suffix) for folder in folders for suffix in (".yaml", ".yml", ""))
    return next(filter(Path.is_file, paths), None)


def read_experiments(command: str, paths: Sequence[Path], folders: Sequence[str]) -> Layer:
    """What these files or run folders say. Later ones win."""
    merged: Layer = {}
    for path in paths:
        settings = _read(path / RUN_FILE if path.is_dir() else path, folders)
        merged = overlaid(merged, as_layer(command, _as_requested(settings)))
    return merged


def _as_requested(settings: dict[str, Any]) -> dict[str, Any]:
    """What a run's file lists under `auto` is auto again, unless it has been edited."""
    worked_out = settings.pop("auto", None)
    flat = flatten(settings)
    if not isinstance(worked_out, dict):
        return flat
    flat |= {key: "auto" for key, value in worked_out.items() if flat.get(key) == value}
    if flat.get("output") == "auto":
        del flat["output"]
    return {key: value for key, value in flat.items() if key not in ("json", "resume")}


def _read(path: Path, folders: Sequence[str]) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"the settings file {path} does not exist")
    try:
        settings: Any = OmegaConf.to_container(read_yaml(path))
        if not isinstance(settings, dict) or any("=" in str(key) for key in settings):
            raise UserError(f"{path} must hold lines of `key: value`, such as `epochs: 30`")
        if "defaults" not in settings:
            return upgraded_run_file(path, settings)
        return _composed_file(path, folders)
    except RecursionError:
        raise UserError(f"{path} includes itself through its defaults list") from None
    except (yaml.YAMLError, HydraException, OmegaConfBaseException, OSError, ValueError) as error:
        reason = " ".join(str(error).partition("\n\n")[0].split())
        raise UserError(f"cannot read {path} as YAML settings: {reason}") from error


def _composed_file(path: Path, folders: Sequence[str]) -> dict[str, Any]:
    """What a file says through its defaults list, without the defaults of conf/."""
    own = _in_hydras_form(path)
    if "hydra" in own or "hydra/" in str(own.defaults):
        raise UserError(f"{path} configures Hydra itself", "give a launcher on the command line")
    entries = [entry for entry in own.defaults if not isinstance(entry, str)]
    listed = {str(group).lstrip("/") for entry in entries for group in entry}
    # `override` needs an earlier entry for its group.
    unlisted = [{group: None} for group in GROUPS if group not in listed]
    with private_hydra(path.parent.absolute(), _in_hydras_form):
        store = ConfigStore.instance().store
        # The commands and the options are empty here, and get their values with the job.
        for command in SCHEMAS:
            store(command, {})
        for group in GROUPS:
            for option in group_options(group, folders):
                store(option, {}, group, package="_global_")
        store(_FILE, own, package="_global_")
        store(_ROOT, {"defaults": [*unlisted, _FILE, "_self_"]})
        values, choices = composed_defaults(_ROOT, {}, folders)
    for group, option in choices.items():
        if values.get(f"{group}.name", option) != option:
            raise UserError(f"{path} and its defaults list choose two options for {group}")
    return choices | values


def _in_hydras_form(file: Any) -> Any:
    """`model: alexnet` becomes a name that other keys can join, and overrides come last."""
    settings = read_yaml(file)
    for group in GROUPS:
        if isinstance(settings.get(group), str):
            settings[group] = {"name": settings[group]}
    entries = settings.get("defaults") or []
    settings.defaults = sorted(entries, key=lambda entry: "override " in str(entry))
    return settings
