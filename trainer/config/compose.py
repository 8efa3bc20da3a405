"""A job's layers of settings over the defaults in conf/ -> its checked, typed settings."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import yaml
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import (
    GrammarParseError,
    InterpolationResolutionError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from trainer.config import GROUPS
from trainer.config.arguments import parse_arguments
from trainer.config.checks import checked
from trainer.config.groups import defaults, interpolated
from trainer.config.jobs import jobs_of
from trainer.config.layers import Layer, as_layer, literal, overlaid, unescaped
from trainer.config.schema import AUTO, FIELDS, SCHEMAS
from trainer.config.setting import Job, Request, as_dict, flatten, group_class, nested
from trainer.config.unused import refuse_unused
from trainer.system.errors import UserError
from trainer.system.plugins import import_plugins
from trainer.system.registry import REGISTRIES, registered_options

# A complete file does not say which option these had: both sgd and nesterov are named sgd.
_UNNAMED = ("augment", "optimizer", "schedule")


def compose(
    command: str, words: Sequence[str], keywords: Mapping[str, Any] | None = None
) -> list[Any]:
    """One config for each job. `keywords` are Python values, nested or dotted, taken literally."""
    return compose_jobs(jobs_of(command, parse_arguments(words), keywords or {}).each)


def compose_jobs(jobs: Sequence[Job]) -> list[Any]:
    """Checks every job, and gives each an output of its own."""
    composed = [_compose(job) for job in jobs]
    configs = [config for config, _ in composed]
    refuse_unused(composed)
    return _with_separate_outputs(configs)


def with_implied(config: Any, implied: Mapping[str, Any]) -> Any:
    """The same request over other defaults. What the user gave still wins."""
    job = config.request.job
    job = replace(job, implied=overlaid(job.implied, as_layer(job.command, literal(implied))))
    result, default_values = _compose(job)
    if not job.in_sweep:  # there another job may use a setting
        refuse_unused([(result, default_values)])
    # A sweep numbers its outputs, and kfold sets both.
    return replace(result, output=config.output, fold=config.fold)


def requested_settings(job: Job) -> dict[str, Any]:
    """Every setting of a job that may be incomplete. One that needs a value has ???."""
    with _explaining(job.command):
        typed, request, _ = _typed(job)
        settings: Any = OmegaConf.to_container(typed, resolve=False)
    return _with_auto(settings, request)


def settings_of(config: Any) -> dict[str, Any]:
    """As `requested_settings`, for a job that has been composed."""
    return _with_auto(literal(as_dict(config)), config.request)


def _with_auto(settings: dict[str, Any], request: Request) -> dict[str, Any]:
    for key in request.auto:
        group, _, name = key.rpartition(".")
        (settings[group] if group else settings)[name] = "auto"
    return settings


def _compose(job: Job) -> tuple[Any, dict[str, Any]]:
    """The config, and the defaults that the user's settings replaced."""
    with _explaining(job.command):
        typed, request, default_values = _typed(job)
        config: Any = replace(OmegaConf.to_object(typed), request=request)  # type: ignore[type-var]
    return checked(config), default_values


def _typed(job: Job) -> tuple[DictConfig, Request, Layer]:
    asked = _asked(job)
    settings = overlaid(job.implied, asked)
    choices = {group: settings.pop(group) for group in GROUPS if group in settings}
    base = defaults(job.command, choices, job.folders)
    options = _registered_options(base.values | settings)
    settings = _with_long_keys(settings, options, job.typed)
    values = base.values | options | settings
    for key in values:
        group, dot, _ = key.partition(".options.")
        if (f"{group}.options" if dot else key) not in FIELDS[job.command]:
            raise _unknown_setting(job.command, key, options)
    values = interpolated(values, job, base.choices)
    groups = {key.rpartition(".")[0] for key in values}
    offered = [key for key in AUTO[job.command] if key.rpartition(".")[0] in groups]
    auto = [key for key in offered if values.get(key) in ("auto", None)]
    values = {key: value for key, value in values.items() if key not in auto}
    typed = _filled(SCHEMAS[job.command], literal(nested(values)))
    keys = tuple(_with_long_keys(asked, options, job.typed))
    return typed, Request(keys, base.choices, tuple(auto), job), base.values | job.implied


def _asked(job: Job) -> Layer:
    """The user's words over the user's files. Imports the plugins that they name."""
    if job.has_complete_file and "recipe" in job.typed:
        raise UserError(
            "the file holds every value that a recipe sets, so recipe= would change nothing",
            "start from a file with only the settings to keep",
        )
    if "plugins" in FIELDS[job.command]:
        plugins = (job.from_file | job.typed).get("plugins", [])
        import_plugins(unescaped(str(plugin)) for plugin in plugins)
    from_file, typed = map(_with_policy, (job.from_file, job.typed))
    asked = overlaid(from_file, typed, _UNNAMED if job.has_complete_file else ())
    # A group without an option, such as an empty `model:` in a file, keeps its default.
    return {key: value for key, value in asked.items() if key not in GROUPS or value is not None}


def _with_policy(layer: Layer) -> Layer:
    """A registered augmentation is added to the crops and flips, so it is not a group's option."""
    if registered_options("augment", layer.get("augment")) is None:
        return layer
    return {"augment.policy" if key == "augment" else key: value for key, value in layer.items()}


def _registered_options(values: Layer) -> Layer:
    """The keyword defaults of the registered parts that are in use, as `KIND.options.*`."""
    options = {}
    for kind in REGISTRIES:
        name = values.get("augment.policy" if kind == "augment" else f"{kind}.name")
        options[f"{kind}.options"] = registered_options(kind, name) or {}
    return flatten(options)


def _with_long_keys(settings: Layer, options: Layer, typed: Layer) -> Layer:
    """`model.width` is short for `model.options.width` when a registered part has that keyword."""
    full = dict(settings)
    for key in options:
        short = _short_key(key)
        # A run's config.yaml has both model.dropout and model.options.dropout.
        if short in settings and (short in typed or key not in settings):
            full[key] = full.pop(short)
    return full


def _short_key(key: str) -> str:
    return key.replace(".options.", ".", 1)


def _filled(schema: Any, values: Mapping[str, Any]) -> DictConfig:
    """OmegaConf checks each value's type. It cannot merge into a frozen class by itself."""
    typed = OmegaConf.structured(schema)
    OmegaConf.set_readonly(typed, False)
    for member in fields(schema):
        if (group := group_class(member.type)) and isinstance(values.get(member.name), dict):
            typed[member.name] = OmegaConf.structured(group)
            OmegaConf.set_readonly(typed[member.name], False)
    typed.merge_with(values)
    return typed


def _with_separate_outputs(configs: list[Any]) -> list[Any]:
    """Number the jobs of a sweep that would otherwise share an output."""
    resumed = [
        Path(config.resume).resolve() for config in configs if getattr(config, "resume", None)
    ]
    if len(set(resumed)) < len(resumed):
        raise UserError(
            "several jobs would resume one run, each from where the last one stopped",
            "copy the run folder for each, or start new runs from its weights with init=",
        )
    outputs = [getattr(config, "output", None) for config in configs]
    for number, (config, output) in enumerate(zip(configs, outputs, strict=True)):
        if output and outputs.count(output) > 1:
            path = Path(output)
            is_file = path.suffix[1:].isalpha()
            numbered = path.with_stem(f"{path.stem}-{number}") if is_file else path / str(number)
            configs[number] = replace(config, output=str(numbered))
    return configs


@contextmanager
def _explaining(command: str) -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise _as_user_error(error, command) from error


def _as_user_error(error: Exception, command: str) -> UserError:
    message = str(error).strip().partition("\n")[0]
    key = getattr(error, "full_key", None)
    if isinstance(error, MissingMandatoryValue):
        needed = str(key).removesuffix(".name")
        return UserError(f"{command} needs {needed}=...", f"see `trainer {command} --help`")
    if isinstance(error, GrammarParseError | InterpolationResolutionError):
        advice = "${...} refers to another setting, so write \\${ for the text"
        return UserError(f"{key}: {message}", advice)
    if recipe := re.search("Could not load 'recipe/(.+)/(.+)'", message):
        return UserError(f"model={recipe[2]} has no recipe={recipe[1]}", "use recipe=standard")
    if unknown := re.search(r"Could not override '([^'@]+)", message):
        return _unknown_setting(command, unknown[1], {})
    return UserError(f"{key or 'cannot read the settings'}: {message}")


def _unknown_setting(command: str, key: str, options: Layer) -> UserError:
    others = [name for name in (*FIELDS[command], *map(_short_key, options)) if name != key]
    close = difflib.get_close_matches(key, others, n=1, cutoff=0.8)
    close = close or [name for name in others if name.endswith(f".{key}")]
    advice = f"did you mean '{close[0]}'?" if close else f"see `trainer {command} --help-all`"
    if key.startswith("hydra"):
        advice = "of Hydra's own, only the words hydra/launcher and hydra.launcher.n_jobs are read"
    return UserError(f"'{key}' is not a setting of this {command} command", advice)
