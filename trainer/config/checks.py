"""Every check that needs the settings alone, made before any work starts."""

from dataclasses import replace
from typing import Any

from trainer.config.model import completed_model
from trainer.config.setting import LARGEST_NUMBER, as_dict, declared, flatten, spelled
from trainer.system.errors import UserError


def checked(config: Any) -> Any:
    """The settings, with their network at the size that it is built for."""
    check_values(config)
    is_known = not awaits_source(config)
    # With init=, a network that is named describes the file.
    is_named = "model" in config.request.keys and not getattr(config, "resume", None)
    if getattr(config, "model", None) and (is_known or is_named):
        crop = getattr(getattr(config, "data", None), "crop", None)
        model = completed_model(config.model, crop, not config.is_auto("model.size"))
        config = replace(config, model=model)
    if is_known and hasattr(config, "check"):
        config.check()
    return config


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
    """Whether `resume` or `init` has yet to give the network and the optimizer."""
    if getattr(config, "resume", None):
        return True
    return bool(getattr(config, "init", None)) and "model" not in config.request.job.implied
