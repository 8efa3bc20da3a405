"""A user's YAML file of settings, or a run's config.yaml, as a layer of settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainer.config import RUN_FILE
from trainer.config.groups import composed_file
from trainer.config.overrides import Layer, as_layer, overlaid
from trainer.config.setting import flatten
from trainer.config.yaml_text import read_yaml
from trainer.migrate.settings import upgraded_run_file
from trainer.system.errors import UserError


def find_file(name: str, folders: Sequence[str]) -> Path | None:
    """Hydra's --config-name may leave out the suffix."""
    paths = (Path(folder, name + suffix) for folder in folders for suffix in (".yaml", ".yml", ""))
    return next(filter(Path.is_file, paths), None)


def read_experiments(command: str, paths: Sequence[Path], folders: Sequence[str]) -> Layer:
    """Later files win."""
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
        return composed_file(path, folders)
    except RecursionError:
        raise UserError(f"{path} includes itself through its defaults list") from None
    except (yaml.YAMLError, HydraException, OmegaConfBaseException, OSError, ValueError) as error:
        reason = " ".join(str(error).partition("\n\n")[0].split())
        raise UserError(f"cannot read {path} as YAML settings: {reason}") from error
