import json
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trainer.analysis import survey
from trainer.analysis.outputs import check_output, write_picture
from trainer.analysis.sheets import contact_sheet
from trainer.commands import Result
from trainer.config.commands.inspect import InspectConfig
from trainer.data import classes
from trainer.data.builtin.imagenet import display_name
from trainer.data.dataset import Dataset, data_folders, describe, find_dataset
from trainer.data.fitting.decoding import measure_decoding
from trainer.data.groups import find_groups
from trainer.data.index import SPLITS, Index, Rows
from trainer.data.splits import describe_classes
from trainer.data.storage import forget_open_files
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.system.files import refuse_inside

# json=true lists every class, and more of the copies and unreadable files.
PRINTED_CLASSES = 40
PRINTED_EXAMPLES = 3


def run(config: InspectConfig) -> Result:
    if config.output:
        check_output(Path(config.output), ".png")
        refuse_inside(Path(config.output), data_folders(config.data))
    dataset = find_dataset(config.data)
    splits, problems = _with_training_classes(dataset.splits)
    first = next(iter(splits.values()))
    try:
        try:
            decoding = measure_decoding(first, config.data.alpha)
        except UserError as error:
            problems.append(str(error))
            decoding = measure_decoding(first, "auto" if first.storage == "pack" else "white")
        repeats = survey.Repeats(splits, decoding)
        result = _findings(dataset, repeats) | {"problems": problems, "groups": []}
        if "train" in splits and "val" not in splits:
            result["groups"] = find_groups(
                repeats.splits["train"], config.data.group, decoding
            ).lines
        if config.output:
            sheet = contact_sheet(repeats.tiles() + survey.sample_tiles(first), decoding=decoding)
            write_picture(Path(config.output), sheet)
            say(f"wrote {config.output}")
    finally:
        forget_open_files()
    return Result(result, _lines(dataset, first, result))


def _with_training_classes(found: dict[str, Index]) -> tuple[dict[str, Index], list[str]]:
    """A split that training would refuse is shown as it is, beside the reason."""
    splits: dict[str, Index] = {name: found[name] for name in SPLITS if name in found}
    problems = []
    if "train" in splits:
        for name in list(splits)[1:]:
            try:
                known = splits["train"].classes
                splits[name] = classes.matched(splits[name], known, "the training split")
            except UserError as error:
                problems.append(str(error))
    return splits, problems


def _findings(dataset: Dataset, repeats: survey.Repeats) -> dict[str, Any]:
    splits = repeats.splits
    first = next(iter(splits.values()))

    def listed(firsts: Rows) -> list[list[dict[str, str]]]:
        return [list(map(repeats.image, rows.tolist())) for rows in repeats.groups(firsts)]

    return {
        "root": str(dataset.root),
        "layout": first.layout,
        "description": {split: asdict(spec) for split, spec in dataset.description.items()},
        "classes": first.classes,
        "splits": {
            name: {
                "images": len(index),
                "per_class": survey.class_counts(index),
                "repeats": repeats.within(name),
                "copies_of_training_images": repeats.of_training_images(name),
            }
            for name, index in splits.items()
        },
        "unused": dataset.unused,
        "notes": dataset.notes,
        "sizes": survey.image_sizes(first),
        "copies": len(survey.later_rows(repeats.originals)),
        "conflicting_labels": len(repeats.conflicts(repeats.originals)),
        "copy_groups": listed(repeats.originals),
        "near_duplicates": len(survey.later_rows(repeats.alike)),
        "near_duplicate_groups": listed(repeats.alike),
    }


def _lines(dataset: Dataset, first: Index, result: dict[str, Any]) -> Iterator[str]:
    yield from describe(dataset)
    for split, spec in result["description"].items():
        stated = {key: value for key, value in spec.items() if value and key != "root"}
        yield f"{split} is read as {textwrap.shorten(json.dumps(stated, ensure_ascii=False), 400)}"
    if "train" in dataset.splits and "val" not in dataset.splits:
        yield "val: there is no such split, so training holds out a share (data.holdout)"
    yield from result["groups"]
    yield describe_classes(first)
    yield from _class_table(result["splits"])
    yield from _size_lines(result["sizes"])
    yield from _copy_lines(result)
    yield f"near-duplicates: {result['near_duplicates']:,} images closely resemble another one"
    for group in result["near_duplicate_groups"][:PRINTED_EXAMPLES]:
        yield f"  {group[0]['path']} ~ {group[1]['path']}"
    for problem in result["problems"]:
        yield f"problem: {problem}"


def _class_table(splits: dict[str, Any]) -> Iterator[str]:
    names = list(dict.fromkeys(name for split in splits.values() for name in split["per_class"]))
    yield "".join(f"{split:>10}" for split in splits) + "  class"
    for name in names[:PRINTED_CLASSES]:
        counts = (split["per_class"].get(name, 0) for split in splits.values())
        yield "".join(f"{count:>10,}" for count in counts) + f"  {display_name(name)}"
    if len(names) > PRINTED_CLASSES:
        yield f"and {len(names) - PRINTED_CLASSES:,} more classes, which json=true lists"


def _size_lines(sizes: dict[str, Any]) -> Iterator[str]:
    if "median" in sizes:
        kinds = ("smallest", "median", "largest")
        listed = ", ".join(f"{kind} {sizes[kind][0]}x{sizes[kind][1]}" for kind in kinds)
        yield f"sizes, of {sizes['measured']:,} images: {listed}"
    if unreadable := sizes["unreadable"]:
        yield f"unreadable: {len(unreadable):,} of the {sizes['measured']:,} that were measured"
        yield from (f"  {item}" for item in unreadable[:PRINTED_EXAMPLES])


def _copy_lines(result: dict[str, Any]) -> Iterator[str]:
    if not result["copies"]:
        yield "copies: none"
        return
    yield f"copies: {result['copies']:,} images repeat another one"
    for name, split in result["splits"].items():
        if count := split["copies_of_training_images"]:
            yield f"  {count:,} of {split['images']:,} {name} images are also training images"
    if result["conflicting_labels"]:
        yield f"  {result['conflicting_labels']:,} images appear under more than one class"
    for group in result["copy_groups"][:PRINTED_EXAMPLES]:
        yield f"  {group[0]['path']} = {group[1]['path']}"
