"""Trained networks on unlabelled images: the `predict` command, and `trainer.load` from Python."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from io import IOBase
from os import PathLike, fspath
from typing import TypedDict

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from trainer.config.inference import CROPS
from trainer.data.builtin.imagenet import english_name
from trainer.data.loading.loader import sequential_batches
from trainer.data.loading.source import cpu_source
from trainer.data.loading.unreadable import failed_rows
from trainer.data.unlabelled import image_paths, index_of_files
from trainer.evaluation.classifier import (
    Classifier,
    Inference,
    InMemory,
    Results,
    announce_views,
    cut_views,
)
from trainer.evaluation.hidden import with_features
from trainer.models.anatomy import feature_layer
from trainer.models.network import layer_by_layer
from trainer.system.console import progress, say
from trainer.system.errors import NotFinite, UserError
from trainer.system.hardware import Runtime, tuned
from trainer.weights.bundle import Weights
from trainer.weights.onnx_files import OnnxNetwork

# Fewer files than this are decoded sooner than workers can start.
FEW_FILES = 32

Images = str | PathLike[str] | InMemory | Iterable["Images"]


class Prediction(TypedDict):
    """Best first. `names` is `classes` with ImageNet's wnids in English.

    `path` is empty for an image that came from no file.
    """

    path: str
    classes: list[str]
    names: list[str]
    probabilities: list[float]


class Predictor:
    """A trained network, or an ensemble, with its classes and preprocessing.

    Its methods take files, folders, globs, Pillow images, uint8 arrays in RGB order ([H, W],
    [H, W, C] or [N, H, W, C]) and lists of those, and answer in the order given.
    """

    def __init__(
        self, ensemble: Sequence[Weights], runtime: Runtime, crop: int | None = None
    ) -> None:
        self.classes = ensemble[0].classes
        self.data_records = [weights.data_record for weights in ensemble]
        self.runtime = runtime
        self.members = [Classifier.of(weights, runtime.device, crop) for weights in ensemble]
        self._config = ensemble[0].model
        self._inferences: dict[tuple[int, int | None], Inference] = {}

    @cached_property
    def module(self) -> nn.Module:
        """The network itself, in eval mode: layer by layer, and with weights that take gradients.

        `predict` and `features` run this same module, so they see its hooks and any change to it.
        """
        model = layer_by_layer(self._layers("module")).requires_grad_()
        # Pruning and other tools call view() on weights, which channels_last order breaks.
        return model.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload, unused-ignore]

    def predict(
        self,
        *images: Images,
        top: int = 5,
        crops: int = 1,
        batch_size: int | None = None,
        workers: int | None = None,
    ) -> list[Prediction]:
        """The likeliest classes. An unreadable file is named on stderr and left out."""
        if top < 1:
            raise UserError(f"top={top} must be 1 or more")
        items = _expanded(images)
        predictions: dict[int, Prediction] = {}
        with self._running(items, self._inference(crops, batch_size), workers) as results:
            for positions, log_probabilities, failures in results:
                _refuse_overflow(log_probabilities, positions, failures)
                best, labels = log_probabilities.exp().topk(min(top, len(self.classes)))
                guesses = zip(positions.tolist(), labels.tolist(), best.tolist(), strict=True)
                for at, chosen, probabilities in guesses:
                    if at in failures:
                        say(f"skipped {_path_of(items[at])}: {failures[at]}")
                    else:
                        predictions[at] = self._prediction(items[at], chosen, probabilities)
        if not predictions:
            raise UserError("none of the images could be read")
        return [predictions[at] for at in sorted(predictions)]

    def features(
        self, *images: Images, batch_size: int | None = None, workers: int | None = None
    ) -> Tensor:
        """The last hidden layer for each image's central view: float32 [images, width], on the CPU.

        An unreadable file is an error, because leaving it out would shift the rows.
        """
        model = self._layers("features")
        head = model.get_submodule(self._feature_layer)
        items = _expanded(images)
        positions, parts = [], []
        with (
            self._running(items, self._inference(1, batch_size), workers) as results,
            closing(with_features(results, model, head)) as batches,
        ):
            for result, values in batches:
                _refuse_unreadable(items, result.failures)
                positions.append(result.rows)
                parts.append(values)
        return torch.cat(parts)[np.argsort(np.concatenate(positions))]

    def preprocess(self, *images: Images) -> Tensor:
        """What `module` takes: normalised float32 [images, 3, crop, crop], on its device."""
        self._only_member("preprocess")
        [to_input] = self._inference(1, None).inputs
        device = self.runtime.device
        items = _expanded(images)
        crop = self.members[0].preprocessing.crop
        inputs = torch.empty(len(items), 3, crop, crop, device=device)
        files = {at: item for at, item in enumerate(items) if isinstance(item, str)}
        for at, item in enumerate(items):
            if not isinstance(item, str):
                inputs[at] = to_input(cut_views([item], to_input.views).to(device))[0]
        if not files:
            return inputs
        positions = torch.tensor(list(files))
        paths = list(files.values())
        requests = sequential_batches(np.arange(len(paths)), to_input.views, FEW_FILES)
        with (
            cpu_source(_workers_for(len(paths), None), device) as source,
            source.batches(index_of_files(paths), requests) as batches,
        ):
            for batch in batches:
                _refuse_unreadable(paths, failed_rows(batch))
                inputs[positions[batch.request.rows]] = to_input(batch.pixels)
        return inputs

    @cached_property
    def _feature_layer(self) -> str:
        return feature_layer(self._config)

    def _only_member(self, wanted: str) -> Classifier:
        if len(self.members) > 1:
            raise UserError(f"an ensemble has no single {wanted}", "load one checkpoint")
        return self.members[0]

    def _layers(self, wanted: str) -> nn.Module:
        model = self._only_member(wanted).model
        if isinstance(model, OnnxNetwork):
            raise UserError(
                f"an ONNX file has no {wanted}", "load its run or a .safetensors export"
            )
        return model

    def _inference(self, crops: int, batch_size: int | None) -> Inference:
        """Kept between calls, because cutting a mean image into views takes a while."""
        if crops not in CROPS:
            raise UserError(f"crops={crops} is not one of {CROPS}")
        if batch_size is not None and batch_size < 1:
            raise UserError(f"batch_size={batch_size} must be 1 or more")
        if (crops, batch_size) not in self._inferences:
            announce_views((member.preprocessing for member in self.members), crops)
            inference = Inference(self.members, self.runtime, crops, batch_size)
            self._inferences[crops, batch_size] = inference
        return self._inferences[crops, batch_size]

    def _prediction(
        self, item: str | InMemory, labels: list[int], probabilities: list[float]
    ) -> Prediction:
        classes = [self.classes[label] for label in labels]
        names = [english_name(name) for name in classes]
        return Prediction(
            path=_path_of(item), classes=classes, names=names, probabilities=probabilities
        )

    @contextmanager
    def _running(
        self, items: list[str | InMemory], inference: Inference, workers: int | None
    ) -> Iterator[Iterator[Results]]:
        """Results whose rows are positions in `items`. The caller may have called `train()`."""
        layers = self.module.modules() if "module" in vars(self) else ()
        in_training = [layer for layer in layers if layer.training]
        for layer in in_training:
            layer.training = False
        try:
            with tuned(self.runtime), closing(_results(items, inference, workers)) as results:
                yield results
        finally:
            for layer in in_training:
                layer.training = True


def _results(
    items: list[str | InMemory], inference: Inference, workers: int | None
) -> Generator[Results, None, None]:
    files = {at: item for at, item in enumerate(items) if isinstance(item, str)}
    in_memory = {at: item for at, item in enumerate(items) if not isinstance(item, str)}
    positions = np.array(list(in_memory))
    for result in inference.run_in_memory(list(in_memory.values())):
        yield result._replace(rows=positions[result.rows])
    if not files:
        return
    index = index_of_files(files.values())
    positions = np.array(list(files))
    with (
        cpu_source(_workers_for(len(files), workers), inference.runtime.device) as source,
        progress("predict", len(index)) as bar,
    ):
        for result in inference.run(index, inference.batches(len(index)), source):
            failures = {int(positions[row]): why for row, why in result.failures.items()}
            yield Results(positions[result.rows], result.log_probabilities, failures)
            bar.update(len(result.rows))


def _refuse_overflow(log_probabilities: Tensor, rows: np.ndarray, failures: dict[int, str]) -> None:
    is_broken = log_probabilities.isnan().any(1).cpu().numpy()
    if set(rows[is_broken].tolist()) - failures.keys():
        raise NotFinite


def _workers_for(files: int, asked: int | None) -> int | None:
    return 0 if asked is None and files < FEW_FILES else asked


def _expanded(images: Iterable[Images]) -> list[str | InMemory]:
    items = list(_flattened(images))
    if not items:
        raise UserError("no image was given")
    return items


def _flattened(images: Iterable[Images]) -> Iterator[str | InMemory]:
    for item in images:
        if isinstance(item, str | PathLike):
            yield from image_paths(fspath(item))
        elif isinstance(item, np.ndarray) and item.ndim == 4:
            yield from item
        elif isinstance(item, Image.Image | np.ndarray):
            yield item
        elif isinstance(item, Iterable) and not isinstance(item, Tensor | bytes | IOBase):
            yield from _flattened(item)
        else:
            raise UserError(
                f"an image must be a path, a Pillow image or a uint8 NumPy array, "
                f"not a value of type {type(item).__name__}"
            )


def _path_of(item: str | InMemory) -> str:
    return item if isinstance(item, str) else str(getattr(item, "filename", ""))


def _refuse_unreadable(items: Sequence[str | InMemory], failures: dict[int, str]) -> None:
    for at, why in failures.items():
        raise UserError(f"cannot read {_path_of(items[at])}: {why}")
