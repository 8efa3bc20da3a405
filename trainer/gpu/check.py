"""Trying a path on the user's own device before a run relies on it.

The trial runs in a child process, since a bad memory access poisons the process that makes it. Its
verdict is cached until the card, a library, this package or a plugin changes.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
import xxhash

from trainer.system.console import say
from trainer.system.errors import UserError, summary_of
from trainer.system.files import cache_folder, write_text
from trainer.system.hardware import facts_of
from trainer.system.plugins import import_plugins, imported_plugins, plugin_digests
from trainer.system.processes import Child, ChildDied

# Compiling a large network takes minutes. Past this, the check is taken to hang.
TIMEOUT_SECONDS = 1800
_LIBRARIES = ("torch", "triton", "torchvision", "timm")

# Plain values. "fault" says why the path must not be used, and "may_change" bars caching.
Verdict = dict[str, Any]


def checked(
    title: str, subject: list[Any] | None, device: torch.device, trial: Callable[[], Verdict]
) -> Verdict:
    """What `trial` finds. `subject` is all that this depends on, besides the machine and the code.

    A subject of None stands for code that only this process has, which is tried here and each time.
    """
    if subject is None:
        say(f"checking {title} on this machine")
        return _guarded(trial)
    described = json.dumps([subject, _machine(device), _package_digest(), plugin_digests()])
    path = cache_folder("checks") / f"{xxhash.xxh3_128_hexdigest(described.encode())}.json"
    with suppress(OSError, ValueError, KeyError):
        return json.loads(path.read_bytes())["verdict"]
    say(f"checking {title} on this machine, which is done once")
    verdict = _in_child(trial)
    if "busy or unavailable" in (verdict["fault"] or ""):  # a card that admits only one process
        verdict = _guarded(trial)
    if not verdict.get("may_change"):
        with suppress(UserError):  # a cache that cannot be written
            write_text(path, json.dumps({"checked": title, "verdict": verdict}))
    return verdict


def _in_child(trial: Callable[[], Verdict]) -> Verdict:
    child = Child("the check", {})
    try:
        child.call(import_plugins, imported_plugins())
        child.result()
        child.call(_guarded, trial)
        if not child.connection.poll(TIMEOUT_SECONDS):
            return _undecided(f"the check did not end within {TIMEOUT_SECONDS // 60} minutes")
        return child.result()
    except ChildDied as death:
        return _undecided(str(death))
    finally:
        child.close()


def _guarded(trial: Callable[[], Verdict]) -> Verdict:
    try:
        return trial()
    except UserError:
        raise
    except Exception as error:
        return _undecided(summary_of(error))


def _undecided(fault: str) -> Verdict:
    """A busy card or a missing header may be gone next time."""
    return {"fault": fault, "may_change": True}


def _machine(device: torch.device) -> list[Any]:
    versions = []
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(metadata.version(library))
    if device.type != "cuda":
        return [versions, device.type, torch.backends.cpu.get_cpu_capability()]
    card = facts_of(device), torch.cuda.get_device_capability(device)
    return [versions, card, torch.version.cuda, torch.backends.cudnn.version()]


@cache
def _package_digest() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return xxhash.xxh3_128_hexdigest(b"".join(file.read_bytes() for file in files))
