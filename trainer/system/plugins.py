"""`plugins=`: importing a user's files and modules for the names that they register."""

import importlib
import importlib.util
import os
import sys
import threading
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from trainer.system import sources
from trainer.system.errors import UserError


@dataclass
class _Plugin:
    folder: Path
    # Its own file, and those that it imports from `folder`.
    files: list[Path]
    digest: str
    registrations: list[Callable[[], None]] = field(default_factory=list)

    @property
    def modules(self) -> dict[str, Path]:
        """The files in `folder`, by the names under which they are imported."""
        own = (file for file in self.files if file.is_relative_to(self.folder))
        stems = {file.relative_to(self.folder).with_suffix(""): file for file in own}
        return {".".join(stem.parts).removesuffix(".__init__"): stems[stem] for stem in stems}


# By path or module name, with the most recently used last.
_plugins: dict[str, _Plugin] = {}
# The folders that plugins have added to the end of sys.path.
_appended: list[str] = []
_importing = ContextVar[_Plugin | None]("importing", default=None)
_LOCK = threading.RLock()


def note_registration(repeat: Callable[[], None]) -> str | None:
    """The digest of the plugin that is being imported, if one is.

    `repeat` is then called whenever that plugin is named again.
    """
    if plugin := _importing.get():
        plugin.registrations.append(repeat)
    return plugin.digest if plugin else None


def imported_plugins() -> list[str]:
    """What a child process has to import to know the same names as this one."""
    return [name for name in _plugins if _is_module(name) or Path(name).exists()]


def plugin_digests() -> list[str]:
    """They change with the code of any plugin that has been imported."""
    return [plugin.digest for plugin in _plugins.values()]


def import_plugins(references: Iterable[str]) -> None:
    """A plugin that was edited since it was imported, as in a notebook, is imported again."""
    for reference in references:
        with _LOCK:
            if _is_module(reference):
                _import_module(reference)
            else:
                _import_path(Path(reference).expanduser().resolve())


def _is_module(reference: str) -> bool:
    return all(map(str.isidentifier, reference.split("."))) and not reference.endswith(".py")


def _import_module(name: str) -> None:
    def load() -> None:
        importlib.import_module(name)

    files = sources.files_named(Path.cwd(), name)
    installed = (sources.files_named(Path(folder), name) for folder in sys.path)
    _import(name, Path.cwd(), files or next(filter(None, installed), []), load)


def _import_path(path: Path) -> None:
    if not path.exists():
        raise UserError(f"the plugin {path} does not exist")
    file = path / "__init__.py" if path.is_dir() else path
    if file.suffix != ".py" or not file.is_file():
        raise UserError(f"the plugin {path} is neither a .py file nor a package")

    def load() -> None:
        # A name of its own, so that a plugin called models.py or random.py replaces no module.
        name = f"trainer_plugin_{zlib.crc32(os.fsencode(path)):08x}"
        _forget(key for key in sys.modules if key.startswith(f"{name}."))
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        # Python's cached bytecode would miss an edit made within the same second.
        exec(compile(file.read_bytes(), file, "exec"), module.__dict__)

    _import(str(path), path.parent, [file], load)


def _import(reference: str, folder: Path, files: list[Path], load: Callable[[], None]) -> None:
    files = sources.with_imports(files, folder)
    plugin = _Plugin(folder, files, sources.digest(files))
    earlier = _plugins.pop(reference, None)
    is_edited = earlier is not None and earlier.digest != plugin.digest
    # Two plugins may each have a blocks.py, and Python would give the second the first one's.
    of_others = {file for other in _plugins.values() for file in other.files} - {*files}
    stale = of_others | ({*files} if is_edited else set())
    taken = [name for name in plugin.modules if _file_of(name) in stale]
    _forget(taken)
    with _searching(folder):
        if earlier and not is_edited and not taken:
            plugin = earlier
            for repeat in plugin.registrations:  # another plugin may have taken its names since
                repeat()
        else:
            with _recording(plugin), _explaining(reference):
                load()
    _plugins[reference] = plugin


def _file_of(module: str) -> Path:
    return Path(getattr(sys.modules.get(module), "__file__", None) or "")


def _forget(modules: Iterable[str]) -> None:
    for name in list(modules):
        del sys.modules[name]


@contextmanager
def _recording(plugin: _Plugin) -> Iterator[None]:
    token = _importing.set(plugin)
    try:
        yield
    finally:
        _importing.reset(token)


@contextmanager
def _searching(folder: Path) -> Iterator[None]:
    """A plugin finds its neighbours first, as a script does, and later imports find them last."""
    importlib.invalidate_caches()
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for earlier in _appended:
            with suppress(ValueError):
                sys.path.remove(earlier)
        # Among the plugins' folders, the latest comes first.
        folders = dict.fromkeys([str(folder), *_appended])
        _appended[:] = [each for each in folders if each not in sys.path]
        sys.path += _appended


@contextmanager
def _explaining(reference: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{reference}.".startswith(f"{error.name}."):
            raise UserError(
                f"the plugin {reference} is not a module that Python finds",
                "give a .py file's path",
            ) from error
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame for frame in frames if frame.name == "<module>"]
        where = f" at {Path(lines[-1].filename).name}, line {lines[-1].lineno}" if lines else ""
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise UserError(f"the plugin {reference} failed{where}: {cause}") from error
