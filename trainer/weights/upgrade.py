"""Bringing a saved run's settings and state up to today's format."""

from pathlib import Path
from typing import Any

import yaml

from trainer.config.commands.train import TrainConfig
from trainer.config.setting import Given, as_dict, flatten, from_dict
from trainer.data.transforms.preprocessing import Preprocessing

FORMAT = 2
_FORMAT_1_DEFAULTS = Path(__file__).with_name("format1_defaults.yaml")


def upgraded(contents: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's contents, as today's code would have saved the same run.

    A setting that is new since then takes the default of its declaration, which says what the code
    did before it existed. A setting that has been removed is dropped.
    """
    settings = from_dict(TrainConfig, contents["config"])
    preprocessing = Preprocessing.from_dict(contents["preprocessing"], flip=settings.augment.flip)
    added_in_format_2: dict[str, Any] = {"data_record": {}, "given": None}
    return {
        **added_in_format_2,
        **contents,
        "format": FORMAT,
        "config": as_dict(settings),
        "preprocessing": preprocessing.as_dict(),
    }


def given_in_format_1(saved: TrainConfig, command: Given) -> Given:
    """Format 1 does not say what the user chose: it is what differs from that version's defaults.

    Those depend on the recipe and on the other groups, which are taken to be the ones in `command`.
    """
    frozen = yaml.safe_load(_FORMAT_1_DEFAULTS.read_bytes())
    recipe = frozen["recipes"].get(f"{command.choices.get('recipe')}/{saved.model.name}", {})
    defaults = frozen["shared"] | frozen["groups"].get(f"model/{saved.model.name}", {})
    # An option that did not exist then is left out, so that it cannot pass for the run's own.
    choices = {"model": saved.model.name}
    if recipe:
        choices["recipe"] = command.choices["recipe"]
    for group in ("optimizer", "schedule", "augment"):
        option = command.choices[group] if group in command.keys else recipe.get(group)
        if f"{group}/{option}" in frozen["groups"]:
            choices[group] = str(option)
            defaults |= frozen["groups"][f"{group}/{option}"]
    defaults |= recipe.get("settings", {})

    lr = saved.recipe.lr * (saved.batch_size or 0) / saved.recipe.batch_size
    defaults["optimizer.lr"] = lr / 2 if saved.init else lr
    defaults["batch_size"] = saved.recipe.batch_size
    defaults["data.crop"] = saved.data.crop if saved.init else saved.model.size
    values = flatten(as_dict(saved))
    keys = [key for key, default in defaults.items() if values.get(key, default) != default]
    groups = ["model"] if saved.model.name != frozen["shared"]["model.name"] else []
    return Given((*groups, *keys), choices)
