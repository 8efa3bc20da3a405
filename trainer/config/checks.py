"""Every check that needs the settings alone, made before any work starts."""

from typing import Any

from trainer.config.model import check_model
from trainer.config.setting import as_dict, declared, flatten
from trainer.system.errors import UserError


def check(config: Any) -> None:
    values = flatten(as_dict(config))
    for key, setting in declared(config):
        if (value := values.get(key)) is None:
            continue
        if setting.choices and value not in setting.choices:
            choices = ", ".join(map(str, setting.choices))
            raise UserError(f"{key}={value} is not one of {choices}")
        if setting.allowed and not setting.allowed.low <= value <= setting.allowed.high:
            raise UserError(f"{key}={value} must be {setting.allowed.description}")
    if getattr(config, "model", None):
        check_model(config.model, values.get("data.crop"))
    if hasattr(config, "check"):
        config.check()
