"""Each command's settings class."""

import importlib
import pkgutil
from typing import Any, get_args, get_origin

from trainer.config import commands
from trainer.config.setting import declared_fields

MODULES = {
    found.name: importlib.import_module(f"{commands.__name__}.{found.name}")
    for found in pkgutil.iter_modules(commands.__path__)
}
SCHEMAS: dict[str, Any] = {name: module.CONFIG for name, module in MODULES.items()}
FIELDS = {name: declared_fields(schema) for name, schema in SCHEMAS.items()}
AUTO = {
    name: [key for key, member in members.items() if member.metadata["setting"].auto]
    for name, members in FIELDS.items()
}


def holds_path(command: str, key: str) -> bool:
    return key in FIELDS[command] and FIELDS[command][key].metadata["setting"].is_path


def holds_list(command: str, key: str) -> bool:
    if key not in FIELDS[command]:
        return False
    annotation = FIELDS[command][key].type
    return any(get_origin(member) is list for member in (annotation, *get_args(annotation)))
