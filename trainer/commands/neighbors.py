from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trainer.analysis.codes import cached_codes
from trainer.analysis.outputs import check_output, own_records, write_json, write_picture
from trainer.analysis.search import Matches, nearest_codes, nearest_features
from trainer.analysis.sheets import Tile, contact_sheet
from trainer.commands import Result
from trainer.config.commands.neighbors import NeighborsConfig
from trainer.data.builtin.imagenet import english_name
from trainer.data.dataset import data_folders
from trainer.data.index import Index
from trainer.data.selection import open_trained_on
from trainer.data.unlabelled import open_images
from trainer.evaluation.classifier import read_backbone
from trainer.evaluation.features import Extractor, Vectors
from trainer.evaluation.provenance import record_of
from trainer.system.console import say
from trainer.system.files import refuse_inside
from trainer.system.hardware import choose_runtime

NEIGHBOR_KEYS = ["path", "class", "distance"]


def run(config: NeighborsConfig) -> Result:
    folders = data_folders(config.data)
    if config.output:
        _check_file(Path(config.output))
        refuse_inside(Path(config.output), folders)
    queries = open_images(config.images)
    runtime = choose_runtime(config.device, config.precision)
    weights = read_backbone(config.checkpoint, config.model, config.weights).at_crop(
        config.data.crop
    )
    index = open_trained_on(config.data, record_of(weights, config.data))
    extractor = Extractor(weights, runtime, config.data, config.batch_size)
    wanted = replace(extractor, data=replace(config.data, max_unreadable=1)).features(queries)
    readable = wanted.readable
    matches = _search(extractor.features(index), wanted[readable], config)
    queries = queries.select(readable)
    result = [
        {"path": path, "neighbors": [_neighbor(index, *match) for match in found]}
        for path, found in zip(queries.names(), matches, strict=True)
    ]
    if config.output:
        output = Path(config.output)
        if _check_file(output) == ".json":
            write_json(output, result)
        else:
            tiles = _tiles(queries, index, matches)
            columns = 1 + len(matches[0])
            write_picture(output, contact_sheet(tiles, columns, weights.preprocessing.decoding))
        say(f"wrote {output}")
    return Result(result, _lines(result))


def _check_file(path: Path) -> str:
    return check_output(path, ".png", ".json", own={".json": _is_our_json})


def _is_our_json(path: Path) -> bool:
    records = own_records(path, ["path", "neighbors"]) or []
    lists = [record["neighbors"] for record in records]
    if not lists or not all(isinstance(neighbors, list) and neighbors for neighbors in lists):
        return False
    found = (neighbor for neighbors in lists for neighbor in neighbors)
    return all(isinstance(item, dict) and list(item) == NEIGHBOR_KEYS for item in found)


def _search(features: Vectors, wanted: np.ndarray, config: NeighborsConfig) -> list[Matches]:
    if not config.code_bits:
        return nearest_features(features, wanted, config.top)
    codes = cached_codes(features, config.code_bits)
    found = (nearest_codes(codes.words, code, config.top) for code in codes.encoder(wanted))
    return [[(int(codes.rows[at]), distance) for at, distance in matches] for matches in found]


def _neighbor(index: Index, row: int, distance: float) -> dict[str, Any]:
    values = index.path(row), index.classes[index.labels[row]], distance
    return dict(zip(NEIGHBOR_KEYS, values, strict=True))


def _lines(result: list[dict[str, Any]]) -> Iterator[str]:
    for query in result:
        yield query["path"]
        for neighbor in query["neighbors"]:
            yield f"{neighbor['distance']:10.4g}  {neighbor['path']}"


def _tiles(queries: Index, index: Index, matches: list[Matches]) -> list[Tile]:
    tiles = []
    for query, found in zip(queries.locations(np.arange(len(queries))), matches, strict=True):
        tiles.append(Tile(query, ["query", Path(query.path).name]))
        for row, distance in found:
            name = index.classes[index.labels[row]]
            caption = [english_name(name), f"distance {distance:.4g}"]
            tiles.append(Tile(index.locations(np.array([row]))[0], caption))
    return tiles
