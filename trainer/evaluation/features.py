"""A network's features or outputs for many images, computed once for each image's content."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import xxhash

from trainer.config.data import DataConfig
from trainer.data import contents
from trainer.data.contents import UNKNOWN, Contents
from trainer.data.index import Index, Rows
from trainer.data.loading.source import cpu_source
from trainer.data.loading.unreadable import UnreadableFiles
from trainer.evaluation.classifier import Classifier, Inference, Results
from trainer.evaluation.hidden import with_features
from trainer.models.anatomy import feature_layer
from trainer.models.build import inference_tensors
from trainer.system.console import progress
from trainer.system.errors import NotFinite, UserError
from trainer.system.files import cache_folder
from trainer.system.hardware import Runtime, tuned
from trainer.system.plugins import plugin_digests
from trainer.weights.bundle import Weights

# A pass that is interrupted keeps its work, but for this many images at most.
SHARD_IMAGES = 4096
_ONLY_IN_TRAINING = ("dropout", "init")

Batches = Iterator[tuple[Results, torch.Tensor]]


class Vectors:
    """A float32 matrix with a row for each image. Its rows stay on disk until they are indexed."""

    def __init__(self, keys: Contents, folder: Path) -> None:
        self.keys = keys
        self.folder = folder
        self._order = np.argsort(keys)
        self._sorted = keys[self._order]
        self._shards: list[np.ndarray] = []
        self._shard_of = np.full(len(keys), -1)
        self._place = np.zeros(len(keys), np.int64)

    def add(self, shard: np.ndarray) -> None:
        """`shard` is one record, with the arrays `keys` and `values`."""
        starts = np.searchsorted(self._sorted, shard["keys"][0])
        counts = np.searchsorted(self._sorted, shard["keys"][0], "right") - starts
        if counts.any():
            places = np.repeat(np.arange(len(counts)), counts)
            within = np.arange(len(places)) - (counts.cumsum() - counts)[places]
            rows = self._order[starts[places] + within]
            self._shard_of[rows], self._place[rows] = len(self._shards), places
            self._shards.append(shard["values"][0])

    @property
    def readable(self) -> Rows:
        """The rows that have values. The others are NaN."""
        return np.flatnonzero(self._shard_of >= 0)

    def chunks(self) -> Iterator[np.ndarray]:
        return (self[at : at + SHARD_IMAGES] for at in range(0, len(self), SHARD_IMAGES))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Rows | slice) -> np.ndarray:
        shards, places = self._shard_of[rows], self._place[rows]
        values = np.full((len(shards), self._shards[0].shape[1]), np.nan, np.float32)
        for number in np.unique(shards[shards >= 0]):
            values[shards == number] = self._shards[number][places[shards == number]]
        return values


@dataclass(frozen=True, eq=False)
class Extractor:
    """Runs frozen weights over the central view of each image, on one device."""

    weights: Weights
    runtime: Runtime
    data: DataConfig
    batch_size: int | None = None

    def features(self, index: Index) -> Vectors:
        """The last hidden layer, which any head on the same backbone shares."""
        backbone = replace(self, weights=self.weights.with_blank_head(("0", "1")))
        return backbone._cached("features", index, backbone.hidden)

    def log_probabilities(self, index: Index) -> Vectors:
        def outputs(results: Iterator[Results]) -> Batches:
            return ((result, result.log_probabilities.cpu()) for result in results)

        return self._cached("labels", index, outputs)

    def hidden(self, results: Iterator[Results]) -> Batches:
        model = self._inference.members[0].model
        return with_features(results, model, model.get_submodule(feature_layer(self.weights.model)))

    @contextmanager
    def running(self, index: Index, rows: Rows) -> Iterator[Iterator[Results]]:
        """The results for `rows`, of which nothing is cached."""
        with tuned(self.runtime), cpu_source(self.data.workers, self.runtime.device) as source:
            batches = [rows[batch] for batch in self._inference.batches(len(rows))]
            yield self._inference.run(index, batches, source)

    @cached_property
    def _inference(self) -> Inference:
        classifier = Classifier.of(self.weights, self.runtime.device)
        return Inference([classifier], self.runtime, batch_size=self.batch_size)

    def _cached(
        self, kind: str, index: Index, take: Callable[[Iterator[Results]], Batches]
    ) -> Vectors:
        # A pack's pixels are not its sources'.
        keys = index.table["checksum"] if index.storage == "pack" else contents.contents_of(index)
        vectors = Vectors(keys, cache_folder("features") / self._digest(kind))
        for path in sorted(vectors.folder.glob("*.npy")):
            with suppress(OSError, ValueError, EOFError):  # what is damaged is computed again
                vectors.add(np.load(path, mmap_mode="r"))
        missing = np.setdiff1d(np.flatnonzero(~contents.repeats(keys)), vectors.readable)
        if not len(missing):
            return vectors
        unreadable = UnreadableFiles(index, self.data.max_unreadable)
        parts: list[tuple[Contents, np.ndarray]] = []
        with self.running(index, missing) as results, progress(kind, len(missing)) as bar:
            for result, values in take(results):
                unreadable.add(result.failures)
                was_read = ~np.isin(result.rows, list(result.failures))
                was_read &= keys[result.rows] != UNKNOWN
                parts.append((keys[result.rows[was_read]], values.numpy()[was_read]))
                if not np.isfinite(parts[-1][1]).all():
                    raise NotFinite
                if len(parts) * len(values) >= SHARD_IMAGES or result.rows[-1] == missing[-1]:
                    vectors.add(_stored(parts, vectors.folder, index))
                    parts = []
                bar.update(len(values))
        if not len(vectors.readable):
            raise UserError(f"none of the images can be read, such as {index.path(0)}")
        return vectors

    def _digest(self, kind: str) -> str:
        weights, preprocessing = self.weights, self.weights.preprocessing
        model = {k: v for k, v in asdict(weights.model).items() if k not in _ONLY_IN_TRAINING}
        view = replace(preprocessing, mirrors=True, mean_image=None).as_dict()
        described = [kind, model, view, self.runtime.precision, plugin_digests()]
        digest = xxhash.xxh3_128(json.dumps(described).encode())
        tensors = inference_tensors(weights.model, weights.tensors)
        for tensor in (*map(tensors.get, sorted(tensors)), preprocessing.mean_image):
            if isinstance(tensor, torch.Tensor):
                digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()


def _stored(parts: Sequence[tuple[Contents, np.ndarray]], folder: Path, index: Index) -> np.ndarray:
    """The shard on disk, or in memory where the cache cannot be written."""
    keys, values = map(np.concatenate, zip(*parts, strict=True))
    layout = np.dtype([("keys", "<u8", keys.shape), ("values", "<f4", values.shape)])
    shard = np.array([(keys, values)], layout)
    path = folder / f"{xxhash.xxh3_128_hexdigest(keys.tobytes())}.npy"
    contents.save_cached(path, shard, index)
    with suppress(OSError, ValueError, EOFError):
        return np.load(path, mmap_mode="r")
    return shard
