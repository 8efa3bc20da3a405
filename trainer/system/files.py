"""Writing files so that a crash or a full disk never costs what was there before."""

import errno
import fcntl
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

from trainer.system.console import say
from trainer.system.errors import UserError

PARTIAL_PATTERN = ".*.trainer-part"


def cache_folder(name: str) -> Path:
    return platformdirs.user_cache_path("trainer") / name


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names `path` in the error of a write inside, which the system's own does not."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only once every byte is on disk."""
    partial = path.with_name(PARTIAL_PATTERN.replace("*", uuid.uuid4().hex))
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        if partial.exists():
            partial.unlink()


def folder_made_once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """`folder` appears whole or not at all, even when several ranks ask for it together."""
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with (folder.parent / f".{folder.name}.lock").open("ab") as lock:
            _lock(lock, fcntl.LOCK_EX)
            if not folder.is_dir():
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    fill(Path(scratch, folder.name))
                    _rename_unless_made(Path(scratch, folder.name), folder)
    return folder


def _rename_unless_made(made: Path, folder: Path) -> None:
    """Where there are no locks, another process may have finished the same folder first."""
    try:
        made.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise


def _lock(file: BinaryIO, operation: int) -> bool:
    """False on a file system without locks, as Lustre and NFS can be mounted."""
    try:
        fcntl.flock(file, operation)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP):
            raise
        return False
    return True


def write_text(path: Path, text: str) -> None:
    """Replace `path` with `text`, unless it already says that."""
    data = text.encode(errors="backslashreplace")
    if not (path.is_file() and path.read_bytes() == data):
        with atomic_write(path) as file:
            file.write(data)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold `folder` for this process alone. The lock ends with the process, however it ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("ab")
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}", "change output=") from error
    with lock:
        try:
            if not _lock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB):
                say(f"{folder} cannot be locked here, so take care that no other command uses it")
        except BlockingIOError:
            raise UserError(
                f"{folder} is in use by another process", "wait for it or change output="
            ) from None
        for leftover in folder.glob(PARTIAL_PATTERN):
            leftover.unlink()
        yield


def refuse_inside(output: Path, data_folders: Iterable[Path]) -> None:
    for folder in data_folders:
        if output.resolve().is_relative_to(folder.resolve()):
            raise UserError(
                f"{output} is inside the data set {folder}, which is never written to",
                "set output= to a place outside it",
            )
