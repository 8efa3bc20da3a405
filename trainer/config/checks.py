"""Every check that needs the settings alone, made before any work starts."""

from typing import Any

from trainer.config.model import completed_model
from trainer.config.setting import LARGEST_NUMBER, as_dict, declared, flatten, spelled
from trainer.system.errors import UserError


def check(config: Any) -> None:
    check_values(config)
    if not hasattr(config, "given") or awaits_source(config):
        return
    if getattr(config, "model", None):
        crop = getattr(getattr(config, "data", None), "crop", None)
        config.model = completed_model(config.model, crop, config.given.keys)
    if hasattr(config, "check"):
        config.check()


def check_values(config: Any) -> None:
    """Each setting's own choices and range."""
    values = flatten(as_dict(config))
    for key, setting in declared(config):
        value = values.get(key)
        for item in value if isinstance(value, list) else [value]:
            if item is None:
                continue
            if setting.choices and item not in setting.choices:
                choices = ", ".join(map(spelled, setting.choices))
                raise UserError(f"{key}={spelled(item)} is not one of {choices}")
            if setting.allowed and setting.allowed.high == LARGEST_NUMBER < item:
                raise UserError(f"{key}={item} is too large")
            if setting.allowed and not setting.allowed.low <= item <= setting.allowed.high:
                raise UserError(f"{key}={item} must be {setting.allowed.description}")


def awaits_source(config: Any) -> bool:
    """Whether `resume` or `init` has yet to say which network this is. It is checked then."""
    if getattr(config, "resume", None):
        return True
    job = config.given.job
    has_model = "model" in config.given.keys or (job is not None and "model" in job.implied)
    return bool(getattr(config, "init", None)) and not has_model
