import json
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from trainer.analysis.audit import Findings, audit
from trainer.analysis.outputs import check_output, write_csv, write_json, write_picture
from trainer.analysis.sheets import Tile, contact_sheet
from trainer.commands import Result
from trainer.config.commands.audit import AuditConfig
from trainer.data import contents
from trainer.data.builtin.imagenet import english_name
from trainer.data.codecs.decode import Decoding
from trainer.data.dataset import data_folders
from trainer.data.fitting.decoding import measure_decoding
from trainer.data.index import Index
from trainer.data.splits import open_splits
from trainer.evaluation.classifier import read_backbone
from trainer.evaluation.features import Extractor
from trainer.evaluation.heads import related
from trainer.evaluation.provenance import record_of
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.system.files import refuse_inside
from trainer.system.hardware import choose_runtime

SUSPECTS, PAIRS, SHEET = "suspects.csv", "near_duplicates.csv", "suspects.png"
# The user trims the table, and a later audit must not undo that.
DIGESTS = ".digests.json"
SUSPECT_KEYS = "path", "class", "predicted", "probability", "given_probability"
PAIR_KEYS = "path", "class", "other", "other_class", "similarity"
PRINTED, PICTURED = 10, 120


def run(config: AuditConfig) -> Result:
    folder = Path(config.output) if config.output else None
    if folder:
        refuse_inside(folder, data_folders(config.data))
        _check_folder(folder)
    runtime = choose_runtime(config.device, config.precision)
    weights = read_backbone(config.checkpoint, config.model, config.weights).at_crop(
        config.data.crop
    )
    index, record = open_splits(config.data).train, record_of(weights, config.data)
    index = contents.with_hashes(index)
    index = index.select(~contents.among(contents.known(index), record.validated))
    if len(np.unique(index.labels)) < 2:
        raise UserError(f"an audit needs training images of two classes, which {index.root} lacks")
    if contents.among(contents.known(index), record.trained).any():
        say("these weights learnt from the labels that they judge, so they may miss wrong ones")
    decoding = measure_decoding(index, config.data.alpha)
    weights = replace(weights, preprocessing=replace(weights.preprocessing, **decoding._asdict()))
    extractor = Extractor(weights, runtime, config.data, config.batch_size)
    features = extractor.features(index)
    findings = audit(index, features, related(extractor, index, features), runtime.device)
    if folder:
        _write(folder, index, findings, decoding)
    suspects, pairs = _tables(index, findings, index.path)
    result = {
        "suspects": [dict(zip(SUSPECT_KEYS, row, strict=True)) for row in suspects],
        "near_duplicates": [dict(zip(PAIR_KEYS, row, strict=True)) for row in pairs],
        "images": len(features.readable),
        "unjudged": findings.unjudged,
    }
    return Result(result, _lines(result, folder))


def _tables(
    index: Index, findings: Findings, path: Callable[[int], str]
) -> tuple[list[Any], list[Any]]:
    def named(row: int) -> tuple[str, str]:
        return path(row), index.classes[index.labels[row]]

    suspects = [
        (*named(row), index.classes[predicted], round(probability, 4), round(given, 4))
        for row, predicted, probability, given in findings.suspects
    ]
    pairs = [
        (*named(row), *named(other), round(similarity, 4))
        for row, other, similarity in findings.pairs[["row", "other", "similarity"]].tolist()
    ]
    return suspects, pairs


def _digest(path: Path) -> str:
    return xxhash.xxh3_128_hexdigest(path.read_bytes())


def _check_folder(folder: Path) -> None:
    def is_as_written(path: Path) -> bool:
        with suppress(OSError, ValueError):
            return _digest(path) in json.loads((folder / DIGESTS).read_bytes())
        return False

    check_output(folder / SHEET, ".png")
    for name in (SUSPECTS, PAIRS):
        check_output(folder / name, ".csv", own={".csv": is_as_written})


def _write(folder: Path, index: Index, findings: Findings, decoding: Decoding) -> None:
    _check_folder(folder)  # a table may have been edited while the network ran
    suspects, pairs = _tables(index, findings, index.names().__getitem__)
    write_csv(folder / SUSPECTS, SUSPECT_KEYS, suspects)
    write_csv(folder / PAIRS, PAIR_KEYS, pairs)
    write_json(folder / DIGESTS, [_digest(folder / name) for name in (SUSPECTS, PAIRS)])
    photos = index.locations(np.array([each.row for each in findings.suspects[:PICTURED]], int))
    tiles = [
        Tile(
            photo,
            (
                f"labelled {english_name(given)}",
                f"{share:.0%} {english_name(likely)}",
                Path(name).name,
            ),
        )
        for photo, (name, given, likely, share, _) in zip(photos, suspects, strict=False)
    ]
    write_picture(folder / SHEET, contact_sheet(tiles, decoding=decoding))


def _lines(result: dict[str, Any], folder: Path | None) -> Iterator[str]:
    for each in result["suspects"][:PRINTED]:
        given, likely = english_name(each["class"]), english_name(each["predicted"])
        yield f"{each['probability']:4.0%} {likely}, labelled {given}: {each['path']}"
    yield (
        f"{len(result['suspects']):,} of {result['images']:,} training images look like another "
        f"class, and {len(result['near_duplicates']):,} more pairs are near-duplicates"
    )
    if result["unjudged"]:
        yield f"{result['unjudged']:,} have no unrelated image in their class, and were not judged"
    if not folder:
        yield "output=audit/ writes them all to a table, with a sheet of the photos"
    elif result["suspects"]:
        exclude = shlex.quote(f"data.exclude={folder / SUSPECTS}")
        yield f"look at {folder / SHEET}, delete the rows that are right, and train with {exclude}"
