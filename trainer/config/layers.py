"""Layers of settings. Each maps a setting's full name to its value, and a group to its option."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from trainer.config import GROUPS
from trainer.config.schema import holds_list, holds_path
from trainer.config.setting import flatten
from trainer.system.errors import UserError

Layer = dict[str, Any]


def as_layer(command: str, settings: Mapping[str, Any]) -> Layer:
    """Nested or dotted settings as a layer, with their paths expanded."""
    layer = flatten(settings)
    for group in GROUPS:
        name = layer.get(f"{group}.name")
        if isinstance(name, str) and layer.setdefault(group, name) == name:
            del layer[f"{group}.name"]
    return {key: _value(command, key, value) for key, value in layer.items()}


def overlaid(below: Layer, above: Layer, always_replaced: Sequence[str] = ()) -> Layer:
    """Both layers. Choosing another option for a group drops the keys of the earlier option."""
    replaced = tuple(
        f"{group}."
        for group in GROUPS
        if group in above
        if group in always_replaced or below.get(group, above[group]) != above[group]
    )
    return {key: value for key, value in below.items() if not key.startswith(replaced)} | above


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


def expanded_path(key: str, value: Any) -> Any:
    """A path or a list of them, with ~ expanded. One that exists is not interpolated."""
    if value == [] or (isinstance(value, str) and not value.strip()):
        raise UserError(f"{key} is empty", "give it a path")
    if isinstance(value, list):
        return [expanded_path(key, item) for item in value]
    if not isinstance(value, str):
        return value
    path = os.path.expanduser(value)
    return literal(path) if os.path.lexists(path) else path


def _value(command: str, key: str, value: Any) -> Any:
    if key == "plugins" and value in (None, []):
        return []
    if holds_list(command, key) and not isinstance(value, list | None):
        value = [value]
    return expanded_path(key, value) if holds_path(command, key) else value
