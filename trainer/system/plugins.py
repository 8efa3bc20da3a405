"""`plugins=`: importing a user's files and modules for the names that they register."""

import importlib
import importlib.util
import os
import sys
import threading
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from trainer.system.errors import UserError


@dataclass
class _Plugin:
    # A file's contents when it was imported. A module has none.
    source: bytes | None
    registrations: list[Callable[[], None]] = field(default_factory=list)


# By path or module name, with the most recently used last.
_plugins: dict[str, _Plugin] = {}
_importing = ContextVar[_Plugin | None]("importing", default=None)
_LOCK = threading.RLock()


def note_registration(repeat: Callable[[], None]) -> bool:
    """Whether a plugin is being imported. If so, `repeat` is called whenever it is named again."""
    if plugin := _importing.get():
        plugin.registrations.append(repeat)
    return plugin is not None


def imported_plugins() -> list[str]:
    """What a child process has to import to know the same names as this one."""
    return [
        reference
        for reference, plugin in _plugins.items()
        if plugin.source is None or Path(reference).exists()
    ]


def import_plugins(references: Iterable[str]) -> None:
    """A file that was edited since it was imported, as happens in a notebook, is imported again."""
    for reference in references:
        is_module = all(map(str.isidentifier, reference.split(".")))
        with _LOCK:
            if is_module and not reference.endswith(".py"):
                _import_module(reference)
            else:
                _import_path(Path(reference).expanduser().resolve())


def _import_module(name: str) -> None:
    if not _reuse(name, None):
        with _recording(name, None), _searching(Path.cwd()), _explaining(name):
            importlib.import_module(name)


def _import_path(path: Path) -> None:
    if not path.exists():
        raise UserError(f"the plugin {path} does not exist")
    file = path / "__init__.py" if path.is_dir() else path
    if file.suffix != ".py" or not file.is_file():
        raise UserError(f"the plugin {path} is neither a .py file nor a package")
    source = file.read_bytes()
    if _reuse(str(path), source):
        return
    # A name of its own, so that a plugin called models.py or random.py replaces no module.
    name = f"trainer_plugin_{zlib.crc32(os.fsencode(path)):08x}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with _recording(str(path), source), _searching(path.parent), _explaining(str(path)):
        # Python's cached bytecode would miss an edit made within the same second.
        exec(compile(source, file, "exec"), module.__dict__)


def _reuse(reference: str, source: bytes | None) -> bool:
    """Its names are registered again, because another plugin may have taken them since."""
    plugin = _plugins.pop(reference, None)
    if plugin is None or plugin.source != source:
        return False
    _plugins[reference] = plugin
    for repeat in plugin.registrations:
        repeat()
    return True


@contextmanager
def _recording(reference: str, source: bytes | None) -> Iterator[None]:
    plugin = _Plugin(source)
    token = _importing.set(plugin)
    try:
        yield
    finally:
        _importing.reset(token)
    _plugins[reference] = plugin


@contextmanager
def _searching(folder: Path) -> Iterator[None]:
    """A plugin finds its neighbours first, as a script does, and later imports find them last."""
    importlib.invalidate_caches()
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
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
