"""`--help`, from the settings' own descriptions."""

import re

from trainer.config.schema import MODULES, SCHEMAS
from trainer.config.setting import declared


def help_text(command: str) -> str:
    opening = re.sub("^trainer ", "  trainer ", MODULES[command].__doc__ or "", flags=re.MULTILINE)
    rows = [f"{key:<24} {setting.description}" for key, setting in declared(SCHEMAS[command])]
    footer = f"Commands: {', '.join(SCHEMAS)}. Each has its own --help."
    return "\n".join([opening, *rows, "", footer])
