"""`plugins=`: importing a user's files and modules for the names that they register."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from trainer.system.errors import UserError

_imported: list[str] = []


def imported_plugins() -> list[str]:
    """What a child process has to import to know the same names as this one."""
    return list(_imported)


def import_plugins(references: Iterable[str]) -> None:
    for reference in references:
        is_file = reference.endswith(".py")
        reference = str(Path(reference).resolve()) if is_file else reference
        if reference in _imported:
            continue
        if is_file:
            _import_file(Path(reference))
        else:
            importlib.import_module(reference)
        _imported.append(reference)


def _import_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"the plugin {path} does not exist")
    name = f"trainer_plugin_{len(_imported)}_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
