"""A cache of compiled libraries, each named by the content that it was built from."""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path


def folder() -> Path:
    if chosen := os.environ.get("SIMGPU_BUILDS"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "simgpu")


def cached(name: str, content: Iterable[str], build: Callable[[Path], object]) -> Path:
    """Returns the library for `content`. If it is missing, `build(path)` writes it first."""
    digest = hashlib.sha256("\0".join(content).encode()).hexdigest()[:24]
    library = folder() / f"{name}-{digest}.so"
    if library.exists():
        return library
    library.parent.mkdir(parents=True, exist_ok=True)
    # A second process waits for the first one's build, and no process sees half a library.
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            unfinished = library.with_suffix(".part")
            build(unfinished)
            unfinished.replace(library)
    return library
