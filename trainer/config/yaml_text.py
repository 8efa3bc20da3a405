"""Values on their way into OmegaConf: YAML files, and text that must not be interpolated."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from trainer.system.errors import UserError

# A run's settings are about 300 nodes. A few nested aliases can stand for billions.
MAX_NODES = 10_000


def read_yaml(file: Any) -> Any:
    """As `OmegaConf.load`, but a file that would take long to expand is refused."""
    text = file.read() if hasattr(file, "read") else Path(file).read_text(encoding="utf-8-sig")
    nodes = [yaml.compose(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))]
    for node in nodes:
        if isinstance(node, yaml.MappingNode):
            nodes += [part for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            nodes += node.value
        if len(nodes) > MAX_NODES:
            raise UserError(f"a settings file may hold {MAX_NODES:,} values, aliases included")
    return OmegaConf.create(text)


def literal(value: Any) -> Any:
    """A Python value as a setting, with every ${ escaped so that it stands for itself."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    if isinstance(value, Mapping):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [literal(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value  # NumPy's numbers


def unescaped(text: str) -> str:
    """The inverse of `literal`, for the paths that are read before anything is resolved."""
    return re.sub(r"(\\*)\1\\\$\{", r"\1${", text)
