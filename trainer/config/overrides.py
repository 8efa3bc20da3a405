"""A key=value word -> its key, and its value for each job of a sweep."""

import os
import re
from typing import Any, get_args

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, RangeSweep
from hydra.errors import HydraException

from trainer.config.arguments import Arguments
from trainer.config.groups import group_options
from trainer.config.schema import FIELDS, holds_list, holds_path
from trainer.system.errors import UserError

# Its value is a YAML file of settings, or a run folder.
FILE_KEY = "config"
MAX_JOBS = 1000
# One of a comma-separated series. Commas inside quotes, a list or ${...} do not separate.
_ITEM = re.compile(
    r"""(?:^|,)\s*( (?:'[^']*'|"[^"]*"|\[.*?\])(?=,|$) | (?:\$\{[^}]*\}|[^,])* )""", re.VERBOSE
)


def parse_word(command: str, word: str, arguments: Arguments) -> tuple[str, list[Any]]:
    key, equals, text = word.lstrip("+").partition("=")
    if key.startswith("~"):
        raise UserError(f"{word} would remove a setting", "give it null or another value")
    if not equals:
        advice = f"a file of settings is given as config={word}" if word.endswith(".yaml") else None
        raise UserError(f"'{word}' is not key=value", advice)
    if key == FILE_KEY or holds_path(command, key):
        is_sweep = arguments.multirun and key != "output" and not _exists(text)
        parts = _ITEM.findall(text) if is_sweep else [text]
        return key, [_typed_path(part, holds_list(command, key)) for part in parts]
    try:
        return key, _by_grammar(key, text, arguments)
    except (HydraException, ValueError) as error:  # Python's own range refuses a step of 0
        member = FIELDS[command].get(key)
        if member and str in (member.type, *get_args(member.type)):
            return key, [text]  # such as a column's name, in letters that the grammar lacks
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"cannot read {word}: {reason}") from error


def check_job_count(jobs: float) -> None:
    if jobs > MAX_JOBS:
        raise UserError(f"a sweep may have {MAX_JOBS:,} jobs, not {jobs:,.0f}", "divide it")


def _exists(text: str) -> bool:
    return os.path.lexists(os.path.expanduser(text))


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


def _by_grammar(key: str, text: str, arguments: Arguments) -> list[Any]:
    parser = OverridesParser.create()
    override = parser.parse_overrides([f"{key}={text}"])[0]
    value = override.value()
    if not override.is_sweep_override():
        return [value]
    if not arguments.multirun:
        raise UserError(
            f"{key}={text} is several values",
            f"add --multirun to sweep them, or write a list as '{key}=[a,b]'",
        )
    if key.startswith("hydra"):
        raise UserError(f"{key} says how the sweep is run, so it takes one value")
    if isinstance(value, RangeSweep):
        check_job_count(((value.stop or 0) - (value.start or 0)) / (value.step or 1))
    if isinstance(value, Glob):
        values = value.filter(group_options(key, arguments.folders))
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
