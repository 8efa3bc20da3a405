"""Trying a fast path on the user's own GPU before a run relies on it.

It runs in a child process, since a bad memory access poisons the process that makes it. Each
verdict is kept until the card, a library, this package or the network changes.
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

from trainer.config.setting import as_dict
from trainer.data.index import Index
from trainer.data.sampler import Sampler
from trainer.gpu.decoding.comparison import gpu_decoding_fault
from trainer.gpu.execution import Execution
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.system.files import cache_folder, write_text
from trainer.system.hardware import Runtime
from trainer.system.plugins import import_plugins, imported_plugins
from trainer.system.processes import Child, ChildDied
from trainer.training.comparisons import execution_fault
from trainer.training.learner import Blueprint, summary_of

# Compiling a large network takes minutes. Past this, the check is taken to hang.
TIMEOUT_SECONDS = 1800
# Besides the network, these decide which operations a step has.
_STEP_SETTINGS = ("model", "augment", "loss", "freeze", "teacher", "accumulate")
_LIBRARIES = ("torch", "triton", "torchvision", "timm")


def checked_execution(
    blueprint: Blueprint, runtime: Runtime, images: int, execution: Execution
) -> str | None:
    """Why `execution` must not be used here, if there is a reason."""
    settings = as_dict(blueprint.config)
    subject = [execution.describe(), runtime.precision, settings["optimizer"]["name"]]
    subject += [settings[key] for key in _STEP_SETTINGS]
    arguments = blueprint, runtime, images, execution
    return _verdict(execution.describe(), subject, runtime.device, execution_fault, arguments)


def checked_decoding(index: Index, sampler: Sampler, device: torch.device) -> str | None:
    augment = sampler.augment
    subject = ["decoding", index.layout, augment.crop, augment.interpolation, sampler.crop]
    arguments = index, sampler, device
    # A fault may lie with this pack, and must not be held against the next.
    title = "decoding on the GPU"
    return _verdict(title, subject, device, gpu_decoding_fault, arguments, keeps_faults=False)


def _verdict(
    title: str,
    subject: list[Any],
    device: torch.device,
    find_fault: Callable[..., str | None],
    arguments: tuple[Any, ...],
    keeps_faults: bool = True,
) -> str | None:
    described = json.dumps([subject, _machine(device), _code()], sort_keys=True)
    path = cache_folder("checks") / f"{xxhash.xxh3_128_hexdigest(described.encode())}.json"
    with suppress(OSError, ValueError, KeyError):
        return json.loads(path.read_bytes())["fault"]
    say(f"checking {title} on this machine, which is done once")
    fault, is_final = _in_child(find_fault, arguments)
    if fault and "busy or unavailable" in fault:  # a card that admits only one process
        fault, is_final = _guarded(find_fault, arguments)
    if is_final and (keeps_faults or not fault):
        with suppress(UserError):  # a cache that cannot be written
            write_text(path, json.dumps({"checked": title, "fault": fault}))
    return fault


def _in_child(
    find_fault: Callable[..., str | None], arguments: tuple[Any, ...]
) -> tuple[str | None, bool]:
    """The fault, and whether the check gave an answer that will hold next time."""
    child = Child("the check", {})
    try:
        child.call(import_plugins, imported_plugins())
        child.result()
        child.call(_guarded, find_fault, arguments)
        if not child.connection.poll(TIMEOUT_SECONDS):
            return f"the check did not end within {TIMEOUT_SECONDS // 60} minutes", False
        return child.result()
    except ChildDied as death:
        return str(death), False
    finally:
        child.close()


def _guarded(
    find_fault: Callable[..., str | None], arguments: tuple[Any, ...]
) -> tuple[str | None, bool]:
    try:
        return find_fault(*arguments), True
    except Exception as error:  # a busy card or a missing header may be gone next time
        return summary_of(error), False


def _machine(device: torch.device) -> list[Any]:
    versions = []
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(metadata.version(library))
    if device.type != "cuda":
        return [versions, device.type, torch.backends.cpu.get_cpu_capability()]
    card = torch.cuda.get_device_name(device), torch.cuda.get_device_capability(device)
    return [versions, card, torch.version.cuda, torch.backends.cudnn.version()]


def _code() -> list[str]:
    files = [Path(plugin) for plugin in imported_plugins() if plugin.endswith(".py")]
    return [_package_digest(), *imported_plugins(), _digest(files)]


@cache
def _package_digest() -> str:
    return _digest(sorted(Path(__file__).parents[1].rglob("*.py")))


def _digest(files: list[Path]) -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(file.read_bytes() for file in files))
