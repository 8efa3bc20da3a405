"""`plugins=`: importing a user's files and modules for the names that they register."""

import importlib
import importlib.util
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from trainer.system.errors import UserError

# Each file's contents when it was imported; a module has none.
_imported: dict[str, bytes | None] = {}
_LOCK = threading.RLock()
_IS_IMPORTING = ContextVar("is_importing_plugin", default=False)


def is_importing_plugin() -> bool:
    return _IS_IMPORTING.get()


def imported_plugins() -> list[str]:
    """What a child process has to import to know the same names as this one."""
    return [name for name, source in _imported.items() if source is None or Path(name).exists()]


def import_plugins(references: Iterable[str]) -> None:
    """A file that was edited since it was imported, as happens in a notebook, is imported again."""
    for reference in references:
        with _LOCK:
            if all(map(str.isidentifier, reference.split("."))) and not reference.endswith(".py"):
                _import_module(reference)
            else:
                _import_path(Path(reference).expanduser().resolve())


def _import_module(name: str) -> None:
    if name not in _imported:
        with _importing_from(Path.cwd()), _explaining(name):
            importlib.import_module(name)
        _imported[name] = None


def _import_path(path: Path) -> None:
    if not path.exists():
        raise UserError(f"the plugin {path} does not exist")
    file = path / "__init__.py" if path.is_dir() else path
    if file.suffix != ".py" or not file.is_file():
        raise UserError(f"the plugin {path} is neither a .py file nor a package")
    source = file.read_bytes()
    if _imported.get(str(path)) == source:
        return
    # A name of its own, so that a plugin called models.py or random.py replaces no module.
    name = f"trainer_plugin_{len(_imported)}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with _importing_from(path.parent), _explaining(str(path)):
        # Python's cached bytecode would miss an edit made within the same second.
        exec(compile(source, file, "exec"), module.__dict__)
    _imported[str(path)] = source


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """A plugin finds its neighbours first, as a script does, and later imports find them last."""
    importlib.invalidate_caches()
    sys.path.insert(0, str(folder))
    token = _IS_IMPORTING.set(True)
    try:
        yield
    finally:
        _IS_IMPORTING.reset(token)
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))


@contextmanager
def _explaining(reference: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{reference}.".startswith(f"{error.name}."):
            raise UserError(
                f"the plugin {reference} is not a module that Python finds; give a .py file's path"
            ) from error
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame for frame in frames if frame.name == "<module>"]
        where = f" at {Path(lines[-1].filename).name}, line {lines[-1].lineno}" if lines else ""
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise UserError(f"the plugin {reference} failed{where}: {cause}") from error
