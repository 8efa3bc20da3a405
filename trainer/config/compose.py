"""Run Hydra on a command line and return checked, typed settings: one for each job of a sweep."""

import argparse
import difflib
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException

from trainer.config import CONF
from trainer.config.checks import check
from trainer.config.overrides import quote_paths
from trainer.config.schema import SCHEMAS
from trainer.config.setting import Given, declared
from trainer.system.errors import UserError

_MULTIRUN = {"-m", "--multirun"}


def compose(command: str, words: list[str]) -> list[Any]:
    """Empty when Hydra answered by itself, as it does for --cfg."""
    multirun = bool(_MULTIRUN & set(words))
    # argparse refuses a flag in the middle of the overrides.
    words = sorted(words, key=lambda word: word not in _MULTIRUN)
    configs: list[Any] = []
    composed: list[tuple[DictConfig, Given]] = []
    collect = hydra.main(str(CONF), command, version_base="1.3")(
        lambda config: composed.append((_resolved(config), _given()))
    )
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            patch.object(sys, "argv", ["trainer", *quote_paths(words, multirun)]),
            patch.dict(os.environ, HYDRA_FULL_ERROR="1", TRAINER_SWEEP_FOLDER=scratch),
            # Python 3.14's argparse rejects the lazy help string of Hydra 1.3.
            patch.object(argparse.ArgumentParser, "_check_help", lambda *_: None, create=True),
        ):
            collect()
        for each, given in composed:
            # A fresh schema refuses the unknown keys that `+key=value` lets through.
            typed = OmegaConf.merge(OmegaConf.structured(SCHEMAS[command]), each)
            configs.append(OmegaConf.to_object(typed))
            configs[-1].given = given
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(_explain(error, command)) from error
    for config in configs:
        check(config)
    _separate_outputs(configs)
    return configs


def _resolved(config: DictConfig) -> DictConfig:
    OmegaConf.resolve(config)  # while ${hydra:...} still refers to this job
    return config


def _given() -> Given:
    job = HydraConfig.get()
    keys = (word.partition("=")[0].lstrip("+~") for word in job.overrides.task)
    groups = {"model", "data", "recipe", "optimizer", "schedule", "augment", "loss"}
    choices = {group: option for group, option in job.runtime.choices.items() if group in groups}
    return Given(tuple(keys), choices)


def _separate_outputs(configs: list[Any]) -> None:
    """Number the jobs of a sweep that would otherwise share an output."""
    outputs = [getattr(config, "output", None) for config in configs]
    for number, (config, output) in enumerate(zip(configs, outputs, strict=True)):
        if output and outputs.count(output) > 1:
            path = Path(output)
            is_file = path.suffix[1:].isalpha()
            config.output = str(
                path.with_stem(f"{path.stem}-{number}") if is_file else path / f"{number}"
            )


def setting_names(schema: Any) -> list[str]:
    return [name for name, _ in declared(schema)]


def _explain(error: Exception, command: str) -> str:
    message = " ".join(str(error).strip().split("\n")[:1])
    key = getattr(error, "full_key", None)
    if isinstance(error, MissingMandatoryValue):
        return f"{command} needs {key}=...; see `trainer {command} --help`"
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        return _explain_missing_option(*error.missing_cfg_file.split("/"))
    unknown = re.match(r"Could not override '([^'@]+)", message)
    if unknown or isinstance(error, ConfigKeyError):
        key = unknown[1] if unknown else str(key)
        others = [name for name in setting_names(SCHEMAS[command]) if name != key]
        close = difflib.get_close_matches(key, others, n=1, cutoff=0.8)
        close = close or [name for name in others if name.endswith(f".{key}")]
        advice = f"did you mean '{close[0]}'?" if close else f"see `trainer {command} --help`"
        return f"'{key}' is not a setting of this {command} command; {advice}"
    return f"{key}: {message}" if key else f"cannot read the settings: {message}"


def _explain_missing_option(group: str, *option: str) -> str:
    def options(name: str) -> list[str]:
        paths = (CONF / name).iterdir() if (CONF / name).is_dir() else ()
        return sorted(path.stem for path in paths if path.is_dir() == (name == "recipe"))

    value = "/".join(option)
    if group == "recipe" and len(option) == 2:  # recipe/NAME/MODEL: either part may be wrong
        value, model = option
        if value in options("recipe"):
            if model in options("model"):
                return f"model={model} has no recipe={value}; use recipe=standard"
            group, value = "model", model
    hint = "; a data set's folder goes in data.root=" if group == "data" else ""
    return f"{group}={value} is not one of {', '.join(options(group))}{hint}"
