"""Weights -> ONNX or safetensors, with class names and preprocessing in the metadata."""

import importlib.util
import logging
import os
import warnings
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from trainer.data.transforms.colour import ViewInput
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.models.build import inference_tensors, restored
from trainer.models.network import layer_by_layer
from trainer.models.output import as_output
from trainer.system.errors import UserError, missing_extra
from trainer.system.files import atomic_write
from trainer.weights.bundle import Weights
from trainer.weights.metadata import FORMAT_KEY, MEAN_IMAGE, metadata, safetensors_metadata
from trainer.weights.onnx_files import OnnxNetwork
from trainer.weights.quantize import PRODUCER

# ONNX Runtime's logits may differ from PyTorch's by this share of the largest.
TOLERANCE = 1e-3
# Protocol buffers cannot be longer.
LARGEST_ONNX_BYTES = 2**31 - 2**24


def check_destination(path: Path) -> None:
    """Refuses to replace any file but an ONNX export, which can be made again."""
    is_onnx = path.suffix.lower() == ".onnx"
    if is_onnx and not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise missing_extra("ONNX export", "onnx")
    if not os.path.lexists(path):
        return
    if not is_onnx:
        raise UserError(
            f"{path} exists, and may be the only copy of its weights", "remove it or change output="
        )
    if not _is_our_onnx(path):
        raise UserError(f"{path} exists, and trainer did not write it", "change output=")


def _is_our_onnx(path: Path) -> bool:
    import onnx

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception:  # protobuf's errors, and the file system's
        return False
    # A tool that converts an export, as a quantiser does, keeps its metadata but signs the file.
    is_marked = any(entry.key == FORMAT_KEY for entry in model.metadata_props)
    return is_marked and model.producer_name in ("pytorch", PRODUCER)


def write_safetensors(weights: Weights, path: Path) -> None:
    tensors = inference_tensors(weights.model, weights.tensors)
    if weights.preprocessing.mean_image is not None:
        tensors[MEAN_IMAGE] = weights.preprocessing.mean_image
    for name, value in tensors.items():
        if not isinstance(value, Tensor):
            raise UserError(f"{name} is not a tensor, so a safetensors file cannot hold it")
    # Copies, because the format refuses tied weights that share their memory.
    packed = {
        name: value.clone(memory_format=torch.contiguous_format) for name, value in tensors.items()
    }
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(packed, safetensors_metadata(weights)))


class _Deployed(nn.Module):
    """Returns bare logits. A mean image is part of the graph, since metadata cannot hold one."""

    mean: Tensor | None

    def __init__(self, model: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.model = model
        to_input = ViewInput(preprocessing, 1, torch.device("cpu"))
        mean = to_input.mean_views
        if mean is not None:  # the input has been divided by std already
            mean = (mean / to_input.std).permute(0, 3, 1, 2).contiguous()
        self.register_buffer("mean", mean)

    def forward(self, images: Tensor) -> Tensor:
        return as_output(self.model(images if self.mean is None else images - self.mean)).logits


def checked_onnx(weights: Weights) -> tuple[bytes, float]:
    """The graph, and how far ONNX Runtime's logits are from PyTorch's. Too far is an error."""
    tensors = (value for value in weights.tensors.values() if isinstance(value, Tensor))
    if sum(tensor.nbytes for tensor in tensors) > LARGEST_ONNX_BYTES:
        raise UserError("an ONNX file holds at most 2 GB", "export to .safetensors")
    images = _noise(weights.preprocessing)
    data = _as_onnx(weights, images[:2])
    network = OnnxNetwork(data)
    model = restored(weights.model, len(weights.classes), weights.tensors)
    expected = _Deployed(model, weights.preprocessing)(images)
    # Neither batch has the size that was traced.
    differences = [network(batch) - expected[: len(batch)] for batch in (images, images[:1])]
    error = float(torch.cat(differences).abs().max())
    if not error <= TOLERANCE * max(1, float(expected.abs().max())):
        raise UserError(
            f"ONNX Runtime's logits differ from PyTorch's by {error:.2g}", "nothing was written"
        )
    return data, error


def _noise(preprocessing: Preprocessing) -> Tensor:
    """Three normalised images."""
    side = preprocessing.crop
    pixels = 255 * torch.rand(3, side, side, 3, generator=torch.Generator().manual_seed(0))
    images = (pixels - torch.tensor(preprocessing.mean)) / torch.tensor(preprocessing.std)
    return images.permute(0, 3, 1, 2).contiguous()


def _as_onnx(weights: Weights, images: Tensor) -> bytes:
    name = weights.model.arch or weights.model.name
    model = layer_by_layer(restored(weights.model, len(weights.classes), weights.tensors))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Deployed(model, weights.preprocessing).eval(),
                (images,),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(
            f"PyTorch cannot turn {name} into ONNX: {reason}", "export to .safetensors"
        ) from None
    assert program
    graph = program.model.graph
    if graph.inputs[0].shape and isinstance(graph.inputs[0].shape[0], int):
        raise UserError(
            f"the ONNX graph of {name} takes one batch size only", "export to .safetensors"
        )
    program.model.metadata_props.update(metadata(weights))
    for node in graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which hold local paths
    return program.model_proto.SerializeToString()
