"""A job's layers of settings over the defaults in conf/ -> its checked, typed settings."""

import difflib
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import (
    ConfigKeyError,
    GrammarParseError,
    InterpolationResolutionError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from trainer.config import GROUPS
from trainer.config.arguments import parse_arguments
from trainer.config.checks import check
from trainer.config.groups import Defaults, defaults, private_hydra
from trainer.config.overrides import Layer, Removed, as_layer, literal, overlaid, sweep, unescaped
from trainer.config.plan import plan
from trainer.config.schema import FIELDS, SCHEMAS
from trainer.config.setting import Given, Job, flatten, nested
from trainer.config.unused import refuse_unused
from trainer.system.errors import UserError
from trainer.system.plugins import import_plugins
from trainer.system.registry import registered_options

# A run's config.yaml does not say which option these had: both sgd and nesterov are named sgd.
_UNNAMED_IN_RUNS = ("augment", "optimizer", "schedule")


def compose(
    command: str, words: Sequence[str], keywords: Mapping[str, Any] | None = None
) -> list[Any]:
    """One config for each job. `keywords` are Python values, nested or dotted, taken literally."""
    return compose_jobs(plan(command, parse_arguments(words), keywords or {}).jobs)


def compose_jobs(jobs: Sequence[Job]) -> list[Any]:
    now = time.localtime()
    composed = [_compose(job, now) for job in jobs]
    configs = [config for config, _ in composed]
    refuse_unused(composed)
    _separate_outputs(configs)
    return configs


def recomposed(config: Any, *overrides: str | Mapping[str, Any]) -> Any:
    """The same command with other defaults, as words or dicts. What the user gave still wins."""
    job = config.given.job
    implied = job.implied
    for override in overrides:
        if isinstance(override, str):
            layer = sweep(job.command, [override], False, job.folders)[0]
        else:
            layer = as_layer(job.command, literal(override))
        implied = overlaid(implied, layer)
    result, _ = _compose(replace(job, implied=implied), time.localtime())
    if hasattr(config, "output"):
        result.output = config.output  # a sweep may have numbered it
    return result


def refuse_unused_after_all(config: Any) -> None:
    """Once `init=` has chosen the network and the optimizer. A sweep's other jobs may differ."""
    job = config.given.job
    if job.implied and not job.in_sweep:
        refuse_unused([_compose(job, time.localtime())])


def settings_text(job: Job, package: str | None) -> str:
    """What --cfg job prints. A setting that still needs a value is shown as ???."""
    with _explaining(job.command):
        settings: Any = _typed(job, time.localtime())[0]
        if package and (settings := OmegaConf.select(settings, package)) is None:
            raise UserError(f"--package {package} is not a group of the {job.command} command")
        return OmegaConf.to_yaml(settings) if OmegaConf.is_config(settings) else f"{settings}\n"


def _compose(job: Job, now: time.struct_time) -> tuple[Any, dict[str, Any]]:
    """The config, and the defaults that the user's settings replaced."""
    with _explaining(job.command):
        typed, given, default_values = _typed(job, now)
        config: Any = OmegaConf.to_object(typed)
    config.given = given
    check(config)
    return config, default_values


def _typed(job: Job, now: time.struct_time) -> tuple[DictConfig, Given, dict[str, Any]]:
    if job.repeats_run and "recipe" in job.typed:
        raise UserError(
            "a run's config.yaml holds every value that a recipe sets, so recipe= would change "
            "nothing; start from a file with only the settings to keep"
        )
    asked = overlaid(job.from_file, job.typed, _UNNAMED_IN_RUNS if job.repeats_run else ())
    # A group without an option, such as an empty `model:` in a file, keeps its default.
    for group in GROUPS:
        if group in asked and asked[group] in (None, Removed.KEY):
            del asked[group]
    settings = overlaid(job.implied, asked)
    plugins = settings.get("plugins")
    if isinstance(plugins, list) and "plugins" in FIELDS[job.command]:
        import_plugins(unescaped(str(plugin)) for plugin in plugins)
    choices = {group: _option(group, settings.pop(group)) for group in GROUPS if group in settings}
    base = defaults(job.command, choices, job.folders)
    settings = _with_options(settings, base, job.typed)
    for key in settings:
        _check_key(job.command, key, base)
    values = base.values | settings
    values = {key: value for key, value in values.items() if value is not Removed.KEY}
    values = _resolved(values, job, base, now)
    schema = OmegaConf.structured(SCHEMAS[job.command])
    typed: Any = OmegaConf.merge(schema, literal(nested(values)))
    keys = list(_with_options(asked, base, job.typed))
    if registered_options("augment", asked.get("augment")) is not None:
        keys.append("augment.policy")
    return typed, Given(tuple(keys), base.choices, job), base.values | job.implied


def _option(group: str, option: object) -> str:
    if isinstance(option, list):
        raise UserError(f"{group} takes one name; sweep several with --multirun {group}=a,b")
    return str(option)


def _with_options(settings: Layer, base: Defaults, typed: Layer) -> Layer:
    """`model.width` is short for `model.options.width` when a registered part has that keyword."""
    full = dict(settings)
    for key in settings:
        group, _, name = key.partition(".")
        part = base.choices.get(group)
        if group == "augment":
            part = (base.values | settings).get("augment.policy")
        long_key = f"{group}.options.{name}"
        # A run's config.yaml has both model.dropout and model.options.dropout.
        is_listed_apart = long_key in settings and key not in typed
        if name in (registered_options(group, part) or {}) and not is_listed_apart:
            full[long_key] = full.pop(key)
    return full


def _check_key(command: str, key: str, base: Defaults) -> None:
    group, options, _ = key.partition(".options.")
    if key not in FIELDS[command] and not (options and f"{group}.options" in FIELDS[command]):
        short = [name.replace(".options.", ".") for name in base.values if ".options." in name]
        raise UserError(_explain_unknown(command, key, short))


def _resolved(values: Layer, job: Job, base: Defaults, now: time.struct_time) -> Layer:
    """With each ${...} replaced. ${now:...} is the same for all the jobs of a sweep."""
    named = sorted(f"{key}={value}" for key, value in job.typed.items() if key != "output")
    hydra = {
        "job.name": job.command,
        "job.num": job.number,
        "job.id": job.number,
        "job.override_dirname": ",".join(named),
        "runtime.cwd": os.getcwd(),
        **flatten({"runtime.choices": base.choices}),
    }
    with private_hydra():
        OmegaConf.register_new_resolver("hydra", hydra.__getitem__, replace=True)
        OmegaConf.register_new_resolver("now", lambda form: time.strftime(form, now), replace=True)
        resolved: Any = OmegaConf.to_container(OmegaConf.create(nested(values)), resolve=True)
    return flatten(resolved)


def _separate_outputs(configs: list[Any]) -> None:
    """Number the jobs of a sweep that would otherwise share an output."""
    outputs = [getattr(config, "output", None) for config in configs]
    for number, (config, output) in enumerate(zip(configs, outputs, strict=True)):
        if output and outputs.count(output) > 1:
            path = Path(output)
            is_file = path.suffix[1:].isalpha()
            numbered = path.with_stem(f"{path.stem}-{number}") if is_file else path / str(number)
            config.output = str(numbered)


@contextmanager
def _explaining(command: str) -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(_explain(error, command)) from error


def _explain(error: Exception, command: str) -> str:
    message = str(error).strip().partition("\n")[0]
    key = getattr(error, "full_key", None)
    if isinstance(error, MissingMandatoryValue):
        needed = str(key).removesuffix(".name")
        return f"{command} needs {needed}=...; see `trainer {command} --help`"
    if isinstance(error, GrammarParseError | InterpolationResolutionError):
        return f"{key}: {message}; ${{...}} refers to another setting, so write \\${{ for the text"
    missing_file = error.missing_cfg_file if isinstance(error, MissingConfigException) else None
    if recipe := re.fullmatch("recipe/(.+)/(.+)", missing_file or ""):
        return f"model={recipe[2]} has no recipe={recipe[1]}; use recipe=standard"
    if unknown := re.search(r"Could not override '([^'@]+)", message):
        return _explain_unknown(command, unknown[1])
    if isinstance(error, ConfigKeyError):
        return _explain_unknown(command, str(key))
    return f"{key}: {message}" if key else f"cannot read the settings: {message}"


def _explain_unknown(command: str, key: str, options: Sequence[str] = ()) -> str:
    others = [name for name in (*FIELDS[command], *options) if name != key]
    close = difflib.get_close_matches(key, others, n=1, cutoff=0.8)
    close = close or [name for name in others if name.endswith(f".{key}")]
    advice = f"did you mean '{close[0]}'?" if close else f"see `trainer {command} --help`"
    return f"'{key}' is not a setting of this {command} command; {advice}"
