"""`data=` and `data.root=` -> the splits that a command works on, with one map of classes."""

import glob
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trainer.config.data import DataConfig
from trainer.data import classes, strata
from trainer.data.dataset import find_root, open_split
from trainer.data.index import Entry, Index
from trainer.data.layouts.folders import UNSPLIT
from trainer.data.layouts.scan import scan
from trainer.data.layouts.tree import IMAGE_NAME, Tree
from trainer.system.console import say
from trainer.system.errors import UserError


@dataclass(frozen=True)
class Splits:
    train: Index
    val: Index
    # The cross-validation fold that was left out of both.
    test: Index | None = None


def open_splits(
    data: DataConfig, folds: int | None = None, fold: int | None = None, seed: int = 0
) -> Splits:
    train, val, test = open_split(data, "train"), open_split(data, "val"), None
    if train is None:
        raise _nothing_found(data, "training")
    if folds and fold is not None:
        if folds > len(train):
            raise UserError(f"folds={folds} is more than the {len(train)} training images")
        chosen = strata.folds(train, folds, seed) == fold
        train, test = train.select(~chosen), train.select(chosen)
    if val is not None:
        return Splits(train, classes.matched(val, train.classes, "the training split"), test)
    chosen = strata.held_out(train, data.holdout)
    say(f"val: there is no such split, so {chosen.sum():,} images are held out (data.holdout)")
    return Splits(train.select(~chosen), replace(train.select(chosen), held_out=True), test)


def open_for_packing(data: DataConfig) -> dict[str, Index]:
    """The splits that have images. A held-out share is chosen now, so that it keeps its bytes."""
    root = find_root(data)
    if scan(root, "train") is None and (val := open_split(data, "val")):
        return {"val": val}
    splits = open_splits(data)
    return {name: index for name, index in (("train", splits.train), ("val", splits.val)) if index}


def open_trained_on(data: DataConfig, held_out: list[str]) -> Index:
    index = open_split(data, "train")
    if index is None:
        raise _nothing_found(data, "training")
    return index.select(~_among(index, held_out))


def open_validation(data: DataConfig, known: list[str], set_aside: list[list[str]]) -> Index:
    """What `eval` scores. `set_aside` has the images that each checkpoint's run held out."""
    index = open_split(data, "val")
    lists = [names for names in set_aside if names]
    # An ensemble may be scored only on images that none of its members trained on.
    held_out = sorted(set(lists[0]).intersection(*lists)) if lists else []
    if lists and not held_out and (index is None or index.held_out):
        raise UserError("the runs held out no image in common; put the images to score under val/")
    if index is None:
        index = _without_validation_split(data, held_out)
    elif index.held_out and held_out and set(index.names()) != set(held_out):
        raise UserError(
            f"{index.root} holds out other images than the checkpoint's run did; "
            "score on the data that it trained on"
        )
    return classes.matched(index, known, "the checkpoint")


def _without_validation_split(data: DataConfig, held_out: list[str]) -> Index:
    index = open_split(data, "train")
    if index is None:
        raise _nothing_found(data, "validation")
    chosen = _among(index, held_out)
    found = int(chosen.sum())
    if found > len(held_out) / 2:
        gone = f"; {len(held_out) - found:,} more are gone" if found < len(held_out) else ""
        say(f"val: scoring the {found:,} images that the run held out{gone}")
        return index.select(chosen)
    if found:
        raise UserError(
            f"only {found} of the {len(held_out)} images that the run held out are in "
            f"{index.root}; restore them, or put the images to score under val/"
        )
    if index.layout != UNSPLIT:
        raise UserError(f"{index.root} has a training split but no validation split to score")
    say("val: there is no such split, so every image is scored")
    return index


def _among(index: Index, names: list[str]) -> np.ndarray:
    wanted = set(names)
    return (
        np.array([name in wanted for name in index.names()])
        if wanted
        else np.zeros(len(index), bool)
    )


def open_images(patterns: list[str]) -> Index:
    """Unlabelled images, from files, folders and globs."""
    tree, paths = Tree(Path()), []
    for pattern in patterns:
        literal = os.path.lexists(pattern)
        found: list[str] = []
        for match in [pattern] if literal else sorted(glob.glob(pattern, recursive=True)):
            if os.path.isdir(match):
                found += tree.images(match)
            elif literal or IMAGE_NAME.search(match):
                found.append(match)
        if not found:
            raise UserError(
                f"images={pattern} {'holds no images' if literal else 'matches nothing'}"
            )
        paths += found
    entries = (Entry(path, "") for path in dict.fromkeys(paths))
    return replace(Index.build(Path(), "files", entries), root="")


def _nothing_found(data: DataConfig, which: str) -> UserError:
    return UserError(
        f"found no {which} images in {find_root(data)}; "
        "expected train/CLASS/ and val/CLASS/, or another layout of docs/data.md"
    )
