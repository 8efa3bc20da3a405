"""Command-line words and Python values -> layers of settings, each a dict by full name."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, get_args

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, RangeSweep
from hydra.errors import HydraException

from trainer.config import GROUPS
from trainer.config.groups import group_options
from trainer.config.schema import FIELDS, holds_list, holds_path
from trainer.config.setting import flatten
from trainer.config.yaml_text import literal
from trainer.system.errors import UserError
from trainer.system.registry import registered_options

Layer = dict[str, Any]
# Its value is a YAML file of settings, or a run folder.
FILE_KEY = "config"
MAX_JOBS = 1000
# One of a comma-separated series. Commas inside quotes, a list or ${...} do not separate.
_ITEM = re.compile(
    r"""(?:^|,)\s*( (?:'[^']*'|"[^"]*"|\[.*?\])(?=,|$) | (?:\$\{[^}]*\}|[^,])* )""", re.VERBOSE
)


class Removed(Enum):
    """The value of `~key`, which takes away what the YAML files say."""

    KEY = "~"


def sweep(
    command: str, words: Iterable[str], multirun: bool, folders: Sequence[str]
) -> list[Layer]:
    """The typed settings of each job. A repeated key has its last value."""
    values: dict[str, list[Any]] = {}
    for word in words:
        key, alternatives = _parse_word(command, word, multirun, folders)
        values.pop(key, None)
        values[key] = alternatives
    check_job_count(math.prod(map(len, values.values())))
    return [
        as_layer(command, dict(zip(values, combination, strict=True)))
        for combination in itertools.product(*values.values())
    ]


def check_job_count(jobs: float) -> None:
    if jobs > MAX_JOBS:
        raise UserError(f"a sweep may have {MAX_JOBS:,} jobs, not {jobs:,.0f}", "divide it")


def as_layer(command: str, settings: Mapping[str, Any]) -> Layer:
    layer = flatten(settings)
    for group in GROUPS:
        if isinstance(layer.get(f"{group}.name"), str):
            layer.setdefault(group, layer[f"{group}.name"])
            if layer[group] == layer[f"{group}.name"]:
                del layer[f"{group}.name"]
    for key, value in layer.items():
        if key == "plugins" and value is None:
            value = []
        if value is None or value is Removed.KEY:
            continue
        if value == [] and key != "plugins" and holds_path(command, key):
            raise UserError(f"{key} is empty", "give it a path")
        if holds_list(command, key) and not isinstance(value, list):
            value = [value]
        if key == FILE_KEY or holds_path(command, key):
            value = _path(key, value)
        layer[key] = value
    return layer


def overlaid(below: Layer, above: Layer, always_replaced: Sequence[str] = ()) -> Layer:
    """Choosing another option for a group drops what was said about the earlier option."""
    replaced = []
    for group in GROUPS:
        if group not in above:
            continue
        is_other_option = below.get(group, above[group]) != above[group]
        # A registered augmentation is added to the crops and flips, and does not replace them.
        is_added = group == "augment" and registered_options(group, above[group]) is not None
        if (is_other_option or group in always_replaced) and not is_added:
            replaced.append(f"{group}.")
    kept = {key: value for key, value in below.items() if not key.startswith(tuple(replaced))}
    return kept | above


def _path(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_path(key, item) for item in value]
    if not isinstance(value, str):
        return value
    if not value.strip():
        raise UserError(f"{key} is empty", "give it a path")
    path = os.path.expanduser(value)
    return literal(path) if _exists(path) else path


def _exists(text: str) -> bool:
    return os.path.lexists(os.path.expanduser(text))


def _parse_word(
    command: str, word: str, multirun: bool, folders: Sequence[str]
) -> tuple[str, list[Any]]:
    prefix, equals, text = word.partition("=")
    key = prefix.lstrip("+~")
    if word.startswith("~"):
        return key, [Removed.KEY]
    if not equals:
        example = f"; a file of settings is given as config={word}"
        raise UserError(f"'{word}' is not key=value{example if word.endswith('.yaml') else ''}")
    if key == FILE_KEY or holds_path(command, key):
        is_sweep = multirun and key != "output" and not _exists(text)
        parts = _ITEM.findall(text) if is_sweep else [text]
        return key, [_typed_path(part, holds_list(command, key)) for part in parts]
    try:
        return key, _by_grammar(key, text, multirun, folders)
    except HydraException as error:
        member = FIELDS[command].get(key)
        if member and str in (member.type, *get_args(member.type)):
            return key, [text]  # such as a column's name, in letters that the grammar lacks
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"cannot read {word}: {reason}") from error


def _typed_path(text: str, takes_list: bool) -> Any:
    """Paths bypass Hydra's grammar, which refuses brackets, commas, = and most alphabets."""
    if text == "null":
        return None
    if _exists(text):
        return text
    if takes_list and text.startswith("[") and text.endswith("]"):
        parts = _ITEM.findall(text[1:-1]) if text != "[]" else []
        return [_typed_path(part.strip(), takes_list=False) for part in parts]
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_quoted else text


def _by_grammar(key: str, text: str, multirun: bool, folders: Sequence[str]) -> list[Any]:
    parser = OverridesParser.create()
    override = parser.parse_overrides([f"{key}={text}"])[0]
    value = override.value()
    if not override.is_sweep_override():
        return [value]
    if not multirun:
        raise UserError(
            f"{key}={text} is several values",
            f"add --multirun to sweep them, or write a list as '{key}=[a,b]'",
        )
    if key.startswith("hydra"):
        raise UserError(f"{key} says how the sweep is run, so it takes one value")
    if isinstance(value, RangeSweep):
        check_job_count(((value.stop or 0) - (value.start or 0)) / (value.step or 1))
    if isinstance(value, Glob):
        values = value.filter(group_options(key, folders))
    elif override.is_discrete_sweep():
        words = [f"{key}={item}" for item in override.sweep_string_iterator()]
        values = [parsed.value() for parsed in parser.parse_overrides(words)]
    else:
        raise UserError(
            f"{key}={text} has no end", "list the values, or use range(start,stop,step)"
        )
    if not values:
        raise UserError(f"{key}={text} has no values")
    return values
