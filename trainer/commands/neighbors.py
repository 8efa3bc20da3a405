from pathlib import Path

import numpy as np

from trainer.analysis.codes import cached_codes
from trainer.analysis.features import FEATURES, cached_features, features_of
from trainer.analysis.outputs import check_output, write_json, write_picture
from trainer.analysis.search import Matches, nearest_codes, nearest_features
from trainer.analysis.sheets import Tile, contact_sheet
from trainer.config.commands.neighbors import NeighborsConfig
from trainer.data.builtin.imagenet import ENGLISH
from trainer.data.dataset import find_root
from trainer.data.index import Index
from trainer.data.loading.source import cpu_source
from trainer.data.loading.unreadable import UnreadableFiles
from trainer.data.splits import open_images, open_trained_on
from trainer.evaluation.classifier import Classifier, Inference, read_one
from trainer.system.console import say, show
from trainer.system.files import refuse_inside
from trainer.system.hardware import choose_runtime, tune_process


def run(config: NeighborsConfig) -> None:
    root = find_root(config.data)
    suffix = config.output and check_output(Path(config.output), ".png", ".json")
    if config.output:
        refuse_inside(Path(config.output), root)
    queries, runtime = open_images(config.images), choose_runtime(config.device, config.precision)
    weights = read_one(config.checkpoint, config.model, config.data.crop)
    index = open_trained_on(config.data, weights.held_out)
    tune_process(runtime)
    classifier = Classifier.of(weights, runtime.device, config.data.crop)
    inference = Inference([classifier], runtime, batch_size=config.batch_size)
    with cpu_source(config.data.workers, runtime.device) as source:
        batches = features_of(inference, UnreadableFiles(queries, 1), source)
        wanted = np.concatenate([values for _, values in batches])
        unreadable = UnreadableFiles(index, config.data.max_unreadable)
        folder = cached_features(weights, inference, unreadable, source)
    readable = np.isfinite(wanted[:, 0])
    queries, matches = queries.select(readable), _search(folder, wanted[readable], config)

    result, lines = [], []
    for path, found in zip(queries.names(), matches, strict=True):
        neighbors = [
            {
                "path": index.path(row),
                "class": index.classes[index.labels[row]],
                "distance": distance,
            }
            for row, distance in found
        ]
        result.append({"path": path, "neighbors": neighbors})
        lines += [path, *(f"{each['distance']:10.4g}  {each['path']}" for each in neighbors)]
    if config.output:
        if suffix == ".json":
            write_json(Path(config.output), result)
        else:
            tiles = _tiles(queries, index, matches)
            write_picture(Path(config.output), contact_sheet(tiles, 1 + len(matches[0])))
        say(f"wrote {config.output}")
    show(result, lines, config.json)


def _search(folder: Path, wanted: np.ndarray, config: NeighborsConfig) -> list[Matches]:
    if not config.code_bits:
        return nearest_features(np.load(folder / FEATURES, mmap_mode="r"), wanted, config.top)
    encoder, rows, words = cached_codes(folder, config.code_bits)
    found = (nearest_codes(words, code, config.top) for code in encoder(wanted))
    return [[(int(rows[at]), distance) for at, distance in each] for each in found]


def _tiles(queries: Index, index: Index, matches: list[Matches]) -> list[Tile]:
    tiles = []
    for query, found in zip(queries.locations(np.arange(len(queries))), matches, strict=True):
        tiles.append(Tile(query, ["query", Path(query.path).name]))
        for row, distance in found:
            name = index.classes[index.labels[row]]
            caption = [ENGLISH.get(name, name), f"distance {distance:.4g}"]
            tiles.append(Tile(index.locations(np.array([row]))[0], caption))
    return tiles
