"""Refusing a setting that was given a value of its own and would have no effect."""

from collections.abc import Mapping, Sequence
from typing import Any

from trainer.config.checks import awaits_source
from trainer.config.schema import FIELDS
from trainer.config.setting import Affects, as_dict, field_default, flatten, spelled
from trainer.system.errors import UserError
from trainer.system.registry import registered_options

_RUN_KEEPING = ("output", "resume", "save_minutes", "keep", "log", "patience", "best_by")
_FOR_TRAINING = ("data.scan", "data.decode", "data.unlabelled")
# These commands share a settings class with others, and never read these keys of it.
_IGNORED = {
    "audit": _FOR_TRAINING,
    "bench": (*_RUN_KEEPING, "data.scan"),
    "eval": _FOR_TRAINING,
    "export": (*_FOR_TRAINING, "data.crop", "data.alpha", "data.holdout"),
    "inspect": (*_FOR_TRAINING, "data.crop", "data.holdout", "data.workers", "data.max_unreadable"),
    "neighbors": (*_FOR_TRAINING, "data.holdout"),
    "pack": (*_FOR_TRAINING, "data.crop"),
}
# These are left out of the help too, but the command refuses them itself, with its own advice.
_REFUSED_BY_THE_COMMAND = {"kfold": ("fold", "resume")}
_READ_BY_SUMMARY = ("model", "data.crop", "loss.aux_weight", "classes", "plugins", "json", "init")


def is_offered(command: str, key: str) -> bool:
    return not _is_ignored(command, key) and key not in _REFUSED_BY_THE_COMMAND.get(command, ())


def _is_ignored(command: str, key: str) -> bool:
    if command == "summary":
        is_read = key in _READ_BY_SUMMARY or key.partition(".")[0] in _READ_BY_SUMMARY
        return not is_read and key != "recipe"
    return key in _IGNORED.get(command, ())


def refuse_unused(jobs: Sequence[tuple[Any, Mapping[str, Any]]]) -> None:
    """Takes each job's config and defaults. In a sweep, one job that uses a setting is enough."""
    reasons = [_unused(config, defaults) for config, defaults in jobs]
    for job_reasons in reasons:
        for key, reason in job_reasons.items():
            if reason and all(other.get(key, reason) for other in reasons):
                raise UserError(reason)


def refuse_unused_changes(keys: Sequence[str], values: Mapping[str, Any]) -> None:
    """For `resume=`, once the run's own settings are known. `values` are by dotted key."""
    for key in keys:
        is_default = values[key] == field_default(FIELDS["train"][key])
        if not is_default and (reason := _what_it_needs("train", key, values)):
            raise UserError(f"{key}={spelled(values[key])} {reason}")


def _unused(config: Any, defaults: Mapping[str, Any]) -> dict[str, str | None]:
    """For each key that was given a value of its own, why it has no effect, or None."""
    job = config.request.job
    values = flatten(as_dict(config))
    reasons = {}
    # A complete file lists every setting, so beside it only the typed ones count.
    for key in job.typed if job.has_complete_file else config.request.keys:
        member = FIELDS[job.command].get(key)
        if member is None or key not in values or config.is_auto(key):
            continue
        if member.metadata["setting"].affects is Affects.COMPUTATION:
            continue
        if values[key] != defaults.get(key, field_default(member)):
            reason = _reason(config, key, values)
            reasons[key] = reason and f"{key}={spelled(values[key])} {reason}"
    return reasons


def _reason(config: Any, key: str, values: Mapping[str, Any]) -> str | None:
    job = config.request.job
    # One file may describe an experiment to train, bench and summary alike.
    if key in job.typed and _is_ignored(job.command, key):
        return f"has no effect on the {job.command} command; remove it"
    return None if awaits_source(config) else _what_it_needs(job.command, key, values)


def _what_it_needs(command: str, key: str, values: Mapping[str, Any]) -> str | None:
    if key == "folds" and values["fold"] is None and command != "kfold":
        return "has no effect alone; add fold=K for one fold, or run `trainer kfold` for all"
    if key == "recipe.lr" and values["optimizer.lr"] is not None:
        return "has no effect beside optimizer.lr; remove one of them"
    if key == "recipe.lr" and values["optimizer.name"] == "adamw":
        return "is a rate for SGD, and has no effect with optimizer=adamw; use optimizer.lr"
    if key in ("loss.teacher_weight", "loss.temperature") and not values["teacher"]:
        return "has no effect alone; add teacher=RUN"
    if command == "export" and key.startswith("data.") and key != "data.names":
        return None if values["quantize"] else "has no effect alone; add quantize=true"
    if key == "weights" and not values.get("init", True):
        return "has no effect alone; add init=FILE"
    optimizer = values.get("optimizer.name")
    if key == "optimizer.momentum" and registered_options("optimizer", optimizer) is not None:
        return f"has no effect on optimizer={optimizer}, which takes only its own keywords"
    conditions = FIELDS[command][key].metadata["setting"].used_when or {}
    for other, wanted in conditions.items():
        if other in values and values[other] not in wanted:
            name = other.removesuffix(".name")
            needed = " or ".join(f"{name}={spelled(value)}" for value in wanted)
            return f"has no effect with {name}={spelled(values[other])}; remove it, or use {needed}"
    return None
