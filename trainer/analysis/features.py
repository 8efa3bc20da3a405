"""The last hidden layer's activations for every image of an index, cached on disk."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
import xxhash

from trainer.data.codecs.heic import heic_available
from trainer.data.contents import content_fingerprint
from trainer.data.index import Index, Rows
from trainer.data.loading.source import BatchSource
from trainer.data.loading.unreadable import UnreadableFiles
from trainer.evaluation.classifier import Inference
from trainer.evaluation.hidden import with_features
from trainer.models.anatomy import feature_layer
from trainer.system.console import progress
from trainer.system.errors import UserError
from trainer.system.files import cache_folder, folder_made_once
from trainer.weights.bundle import Weights

FEATURES = "features.npy"


def features_of(
    weights: Weights, inference: Inference, unreadable: UnreadableFiles, source: BatchSource
) -> Iterator[tuple[Rows, np.ndarray]]:
    """Batches of rows and their features; those of an unreadable image are NaN."""
    index = unreadable.index
    model = inference.members[0].model
    head = model.get_submodule(feature_layer(weights.model))
    results = inference.run(index, inference.batches(len(index)), source)
    with progress("features", len(index)) as bar:
        for result, hidden in with_features(results, model, head):
            unreadable.add(result.failures)
            values = hidden.numpy()
            values[np.isin(result.rows, list(result.failures))] = np.nan
            bar.update(len(values))
            yield result.rows, values


def cached_features(
    weights: Weights, inference: Inference, unreadable: UnreadableFiles, source: BatchSource
) -> Path:
    """The cache folder that holds `FEATURES` for these weights and images."""
    index = unreadable.index

    def fill(folder: Path) -> None:
        folder.mkdir()
        with (folder / FEATURES).open("wb") as file:
            for rows, values in features_of(weights, inference, unreadable, source):
                if rows[0] == 0:
                    _check_space(folder, len(index) * values[0].nbytes)
                    header = {
                        "descr": "<f4",
                        "fortran_order": False,
                        "shape": (len(index), values.shape[1]),
                    }
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(values.tobytes())

    return folder_made_once(cache_folder("features") / _key(weights, inference, index), fill)


def _check_space(folder: Path, size: int) -> None:
    if size > shutil.disk_usage(folder).free:
        raise UserError(
            f"the features need {size / 1e9:.1f} GB in {cache_folder('features')}",
            "make room, or set XDG_CACHE_HOME",
        )


def _key(weights: Weights, inference: Inference, index: Index) -> str:
    preprocessing = inference.members[0].preprocessing.as_dict()
    mean_image = preprocessing.pop("mean_image")
    described = [
        asdict(weights.model),
        preprocessing,
        inference.runtime.precision,
        content_fingerprint(index),
        heic_available(),  # it decides which images are readable
    ]
    digest = xxhash.xxh3_128(json.dumps(described).encode())
    for tensor in (*weights.tensors.values(), mean_image):
        if isinstance(tensor, torch.Tensor):
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
