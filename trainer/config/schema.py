"""Each command's settings class."""

import importlib
import pkgutil
from typing import Any

from trainer.config import commands

MODULES = {
    found.name: importlib.import_module(f"{commands.__name__}.{found.name}")
    for found in pkgutil.iter_modules(commands.__path__)
}
SCHEMAS: dict[str, Any] = {name: module.CONFIG for name, module in MODULES.items()}
