"""The `pack` command for a run that waits for its data."""

import shlex
from pathlib import Path

import torch

from trainer.config.data import LOCATING, DataConfig
from trainer.config.setting import spelled
from trainer.data.index import Index
from trainer.data.pack import pack_format
from trainer.data.pack.census import take_census
from trainer.gpu.toolchain import triton_obstacle

# With more of its records than this on the GPU, a pack is not worth making again.
GOOD_GPU_SHARE = 0.98


def pack_advice(index: Index, data: DataConfig, device: torch.device) -> str | None:
    """One line, or None if a pack would not help."""
    cause = "the run is waiting for its files to be decoded"
    settings = {}
    if index.storage == "pack":
        share = take_census(index).gpu_share
        if data.decode == "cpu" or triton_obstacle(device) or share >= GOOD_GPU_SHARE:
            return None
        cause = f"the GPU cannot decode {1 - share:.0%} of this pack"
        # With the same settings, the records that it can decode are copied unchanged.
        settings = pack_format.read_manifest(Path(index.root))["settings"]
        settings = {key: settings[key] for key in ("short_side", "quality", "shrink_val")}
    defaults = DataConfig()
    for key in (*LOCATING, "holdout", "group", "alpha"):
        if getattr(data, key) != getattr(defaults, key):
            settings[f"data.{key}"] = getattr(data, key)
    words = [] if data.name == "root" else [f"data={data.name}"]
    words += [f"{key}={spelled(value)}" for key, value in settings.items()]
    output = _unused_name(Path(data.root or data.name))
    return (
        f"{cause}: `{shlex.join(['trainer', 'pack', *words, f'output={output}'])}` makes a copy "
        f"that loads faster, for a run with {shlex.quote(f'data.root={output}')}"
    )


def _unused_name(root: Path) -> Path:
    """In the working folder, unless that is inside the data set, which is never written to."""
    root = root.resolve()
    folder = root.parent if Path.cwd().is_relative_to(root) else Path()
    output = folder / f"{root.stem}-packed"
    number = 1
    while output.exists():
        number += 1
        output = folder / f"{root.stem}-packed-{number}"
    return output
