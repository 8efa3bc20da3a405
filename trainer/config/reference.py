"""Each setting's description, values and default, for --help and docs/reference.md.

The defaults are read from conf/ as plain YAML, because Hydra is slow to import.
"""

from dataclasses import MISSING
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from trainer.config import CONF, GROUPS
from trainer.config.schema import FIELDS
from trainer.config.setting import Setting, field_default, flatten, group_class, spelled
from trainer.config.unused import is_offered

# The classes inherit these, which would put them before the keys that most readers look for.
_LISTED_LAST = ("device", "precision", "plugins", "json")


class Entry(NamedTuple):
    key: str
    description: str
    # The choices or the range; empty when any value of the type will do.
    values: str
    # Such as "optimizer=sgd or muon"; empty for a setting that is always used.
    condition: str
    # A value as it is typed, or None when `default_note` stands in its place.
    default: str | None
    default_note: str


@cache
def entries(command: str) -> list[Entry]:
    """The command's own keys first, and then those of each group."""
    found = []
    for key, member in FIELDS[command].items():
        is_group = group_class(member.type) is not None
        # `model=` sets model.name. predict's `data` only holds keys, and has no options.
        if key.endswith(".name") or not is_offered(command, key):
            continue
        if is_group and key not in _file_values(CONF / f"{command}.yaml") | _recipe_keys():
            continue
        setting = member.metadata["setting"]
        values = (
            ", ".join(path.stem for path in _option_files(key)) if is_group else _values(setting)
        )
        default = _default(command, key)
        found.append(Entry(key, setting.description, values, _condition(setting), *default))
    return sorted(found, key=lambda entry: ("." in entry.key, entry.key in _LISTED_LAST))


@cache
def _option_files(group: str) -> list[Path]:
    return sorted((CONF / group).glob("*.yaml"))


def _values(setting: Setting) -> str:
    values = ["auto"] if setting.auto else []
    values += map(spelled, setting.choices or ())
    values += [setting.allowed.description] if setting.allowed else []
    return ", ".join(values)


def _condition(setting: Setting) -> str:
    return " and ".join(
        f"{key.removesuffix('.name')}={' or '.join(map(spelled, values))}"
        for key, values in (setting.used_when or {}).items()
    )


def _default(command: str, key: str) -> tuple[str | None, str]:
    own, member = _file_values(CONF / f"{command}.yaml"), FIELDS[command][key]
    if "recipe" in own and key in _recipe_keys():
        return None, "set by the recipe"
    declared = "auto" if member.metadata["setting"].auto else field_default(member)
    value = own.get(key, declared)
    group, _, name = key.partition(".")
    if name and key not in own and group in GROUPS:
        values = [_file_values(path).get(name, declared) for path in _option_files(group)]
        if len(set(map(spelled, values))) > 1:
            return None, f"set by {group}="
        value = values[0]
    if value is MISSING or value == "???":
        return None, "required"
    return None if value in (None, {}) else spelled(value), ""


def _recipe_keys() -> dict[str, Any]:
    """What the default recipe sets for any model."""
    recipe = _file_values(CONF / "train.yaml")["recipe"]
    return _file_values(CONF / "recipe" / recipe / "generic.yaml")


@cache
def _file_values(path: Path) -> dict[str, Any]:
    """With the files that its defaults list includes. A group's value is its option."""
    own = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}
    values: dict[str, Any] = {}
    for entry in own.pop("defaults", []):
        if isinstance(entry, dict):
            values |= {group.lstrip("/"): option for group, option in entry.items()}
        elif (included := path.parent / f"{entry}.yaml").is_file():
            values |= _file_values(included)
    return values | flatten(own)
