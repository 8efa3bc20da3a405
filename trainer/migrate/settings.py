"""What the user of an earlier version had asked for, and what that version had worked out."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from trainer.config.setting import flatten

_FORMAT_1_DEFAULTS = Path(__file__).with_name("format1_defaults.yaml")
_HEADING = re.compile(r"# trainer run folder, format ([12])$", re.MULTILINE)
_WORKED_OUT_IN_FORMAT_2 = re.compile(r"^# worked out: (.*)", re.MULTILINE)
# These values were the defaults before `auto`, and gave way to the network's own as it does.
_NOW_AUTO = {"accumulate": 1, "augment.normalize": "imagenet", "augment.interpolation": "bilinear"}
_DERIVED = (
    *("batch_size", "data.crop", "model.size"),
    *("optimizer.lr", "optimizer.muon_lr", "optimizer.muon_decay"),
)


def upgraded_run_file(path: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """A run's config.yaml, or a copy of one, with today's `auto` entry. Others stay as they are."""
    text = path.read_text(encoding="utf-8-sig")
    heading = _HEADING.search(text)
    if not heading:
        return settings
    values = flatten(settings)
    auto: dict[str, Any] = dict(_NOW_AUTO)
    if heading[1] == "1":
        auto |= _derived_in_format_1(values) | _own_folder(path, values)
        del auto["batch_size"]  # today's would differ on a small set
    elif line := _WORKED_OUT_IN_FORMAT_2.search(text):
        with suppress(ValueError):  # the line was edited
            auto |= json.loads(line[1])
        auto.pop("recipe.lr", None)
    return upgraded_settings(settings, int(heading[1])) | {"auto": auto}


def upgraded_settings(settings: dict[str, Any], version: int) -> dict[str, Any]:
    """Format 1 stored its choice of compiling, and format 2 took null for auto."""
    is_auto = version == 1 or settings.get("compile") is None
    return settings | {"compile": "auto"} if is_auto else settings


def upgraded_request(
    settings: Mapping[str, Any], given: Mapping[str, Any] | None
) -> dict[str, Any]:
    """`given` is format 2's record of the user's keys and choices. Format 1 had none."""
    values = flatten(settings)
    given = given or _likeliest_command(values)
    auto = [*_DERIVED, *(key for key, value in _NOW_AUTO.items() if values[key] == value)]
    return {
        "keys": tuple(given["keys"]),
        "choices": dict(given["choices"]),
        "auto": tuple(key for key in auto if key not in given["keys"]),
    }


def _likeliest_command(values: Mapping[str, Any]) -> dict[str, Any]:
    """The shortest command that gives these settings under the defaults of version 0.1.0."""
    frozen = yaml.safe_load(_FORMAT_1_DEFAULTS.read_bytes())
    options, model = frozen["groups"], values["model.name"]

    def differing(defaults: Mapping[str, Any]) -> list[str]:
        return [key for key, default in defaults.items() if values.get(key, default) != default]

    def command_under(name: str, recipe: Mapping[str, Any]) -> dict[str, Any]:
        choices = {"model": model, "recipe": name.partition("/")[0]}
        defaults = frozen["shared"] | options.get(f"model/{model}", {}) | recipe.get("settings", {})
        usual = {"model": frozen["shared"]["model.name"], "recipe": "standard"}
        for group in ("optimizer", "schedule", "augment"):
            usual[group] = recipe[group]
            words = {
                option: len(differing(defaults | options[option]))
                + (option != f"{group}/{usual[group]}")
                for option in options
                if option.startswith(f"{group}/")
            }
            best = min(words, key=words.__getitem__)
            choices[group] = best.partition("/")[2]
            defaults |= options[best]
        groups = [group for group, option in usual.items() if choices[group] != option]
        keys = differing(defaults | _derived_in_format_1(values))
        return {"keys": [*groups, *keys], "choices": choices}

    recipes = {name: each for name, each in frozen["recipes"].items() if name.endswith(f"/{model}")}
    commands = (command_under(name, recipe) for name, recipe in recipes.items())
    return min(commands, key=lambda command: len(command["keys"]))


def _derived_in_format_1(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that version 0.1.0 would have chosen. An edited file's are checked later."""
    crop = values.get("data.crop" if values.get("init") else "model.size")
    derived = {"batch_size": values.get("recipe.batch_size"), "data.crop": crop}
    with suppress(KeyError, TypeError, ZeroDivisionError):
        lr = values["recipe.lr"] * values["batch_size"] / values["recipe.batch_size"]
        lr = lr / 2 if values["init"] else lr
        is_same = math.isclose(values["optimizer.lr"], lr)
        derived["optimizer.lr"] = values["optimizer.lr"] if is_same else lr
    return derived


def _own_folder(path: Path, values: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 does not say whether `output` is the run's own folder, or has been edited."""
    is_own = (
        path.with_name("last.pt").exists()
        or Path(str(values.get("output")), "config.yaml").exists()
    )
    return {"output": values.get("output")} if is_own else {}
