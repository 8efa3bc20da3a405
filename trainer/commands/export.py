import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trainer.analysis.outputs import check_output
from trainer.commands import Result
from trainer.config.commands.export import ExportConfig
from trainer.data.dataset import data_folders
from trainer.data.index import Index
from trainer.data.loading.loader import Loader, sequential_batches
from trainer.data.selection import open_trained_on, select_images
from trainer.data.transforms.colour import ViewInput
from trainer.evaluation.class_names import named_by_data, named_by_file
from trainer.evaluation.classifier import read_one
from trainer.evaluation.evaluator import Evaluator
from trainer.evaluation.provenance import record_of
from trainer.parallel.mesh import Mesh
from trainer.system.errors import UserError
from trainer.system.files import atomic_write, refuse_inside
from trainer.weights.bundle import Weights
from trainer.weights.export import check_destination, checked_onnx, write_safetensors
from trainer.weights.onnx_files import OnnxNetwork
from trainer.weights.quantize import quantized

CALIBRATION_IMAGES, CALIBRATION_BATCH = 256, 8
MOST_POINTS_LOST = 3
TIMED_RUNS = 20


def run(config: ExportConfig) -> Result:
    path = Path(config.output)
    is_onnx = check_output(path, ".onnx", ".safetensors") == ".onnx"
    if config.quantize and not is_onnx:
        raise UserError("quantize=true writes ONNX", "end output= in .onnx")
    check_destination(path)
    weights = read_one(config.checkpoint, config.model, config.weights)
    result: dict[str, Any] = {"output": str(path), "classes": len(weights.classes)}
    lines = [f"wrote {path}"]
    if config.quantize:
        refuse_inside(path, data_folders(config.data))
        graph, figures = _int8(weights, config)
        result |= figures
        for kind, suffix in (("int8", ""), ("fp32", "_before")):
            top1, size, took = (
                figures[key + suffix] for key in ("top1", "megabytes", "milliseconds")
            )
            score = f"top-1 {top1:.2f}% on {figures['images']:,} images"
            lines.append(f"{kind}: {score}, {size:.1f} MB, {took:.1f} ms for one photo")
    elif is_onnx:
        graph, error = checked_onnx(named_by_file(weights, config.data.names))
        result["largest_difference"] = error
        lines.append(f"ONNX Runtime's logits are within {error:.1g} of PyTorch's")
    else:
        weights = named_by_file(weights, config.data.names)
        record = record_of(weights).for_export().as_json()
        write_safetensors(replace(weights, data_record=record), path)
        return Result(result, lines)
    with atomic_write(path) as file:
        file.write(graph)
    return Result(result, lines)


def _int8(weights: Weights, config: ExportConfig) -> tuple[bytes, dict[str, float]]:
    """The graph, and its figures beside those of fp32."""
    (weights,), data = named_by_data([weights], config.data)
    record, decoding = record_of(weights, data), weights.preprocessing.decoding
    scored = select_images(data, weights.classes, [record], None, decoding).index
    train = open_trained_on(data, record)
    fp32, _ = checked_onnx(weights)
    int8 = quantized(fp32, _batches(train.select(train.spaced(CALIBRATION_IMAGES)), weights))
    figures: dict[str, float] = {}
    for graph, suffix in ((int8, ""), (fp32, "_before")):
        scores = Evaluator([replace(weights, onnx=graph)], scored, data, "cpu")(Mesh()).summary()
        figures |= {
            "images": scores["images"],
            f"top1{suffix}": scores["top1"],
            f"megabytes{suffix}": len(graph) / 1e6,
            f"milliseconds{suffix}": _milliseconds(graph, weights.preprocessing.crop),
        }
    if figures["top1_before"] - figures["top1"] > MOST_POINTS_LOST:
        raise UserError(
            f"int8 lowers top-1 from {figures['top1_before']:.2f}% to {figures['top1']:.2f}%, by "
            f"more than {MOST_POINTS_LOST} points, so nothing was written",
            "export without quantize=true",
        )
    return int8, figures


def _batches(index: Index, weights: Weights) -> Iterator[Tensor]:
    # The graph subtracts any mean image itself.
    to_input = ViewInput(replace(weights.preprocessing, mean_image=None), 1, torch.device("cpu"))
    requests = sequential_batches(index.spaced(len(index)), to_input.views, CALIBRATION_BATCH)
    with Loader(0) as loader:
        for batch in loader.batches(index, requests):
            if readable := [at for at in range(len(batch.pixels)) if at not in batch.failures]:
                yield to_input(torch.from_numpy(batch.pixels[readable]))


def _milliseconds(graph: bytes, crop: int) -> float:
    network, image = OnnxNetwork(graph), torch.zeros(1, 3, crop, crop)
    seconds = []
    for _ in range(TIMED_RUNS):
        start = time.perf_counter()
        network(image)
        seconds.append(time.perf_counter() - start)
    return 1000 * sorted(seconds)[TIMED_RUNS // 2]
