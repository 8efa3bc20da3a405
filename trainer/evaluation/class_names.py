"""Names for the outputs of weights whose file has none."""

import re
from dataclasses import replace

from trainer.config.data import DataConfig
from trainer.data.dataset import find_dataset
from trainer.data.guess.numbering import is_numbered, listed_names
from trainer.data.wording import some
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.weights.bundle import Weights


def named_by_file(weights: Weights, file: str | None) -> Weights:
    """`file` is `data.names`."""
    if not (file and weights.is_unnamed):
        return weights
    return replace(weights, classes=listed_names(file, len(weights.classes)), is_unnamed=False)


def named_by_data(members: list[Weights], data: DataConfig) -> tuple[list[Weights], DataConfig]:
    """The members with the data set's classes, and the settings under which to read it."""
    if not members[0].is_unnamed:
        return members, data
    plain = replace(data, names=None)
    splits = find_dataset(plain).splits
    index = splits.get("train") or next(iter(splits.values()))
    if data.names:
        members = [named_by_file(weights, data.names) for weights in members]
        # A file that lists the folders 0, 1, 10 orders the outputs, and renames no folder.
        return members, plain if set(index.classes) <= set(members[0].classes) else data
    count = len(members[0].classes)
    if is_numbered(index) and (index.numbering is not None or count <= 10):
        return members, data
    advice = "list the classes in the order of the outputs, one to a line, and add data.names=FILE"
    if len(index.classes) != count:
        raise UserError(
            f"the weights name none of their {count} classes, and the data has "
            f"{len(index.classes)}",
            advice,
        )
    plain_order, timms_order = sorted(index.classes), sorted(index.classes, key=_natural)
    if plain_order != timms_order:
        raise UserError(
            f"the weights name no classes; ImageFolder would have ordered them {some(plain_order)}"
            f", and timm {some(timms_order)}",
            advice,
        )
    say(f"taking the outputs to be {some(plain_order)}, in the order that ImageFolder gives them")
    return [replace(weights, classes=plain_order, is_unnamed=False) for weights in members], data


def _natural(name: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]
