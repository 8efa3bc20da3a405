"""Weights -> ONNX or safetensors, with class names and preprocessing in the metadata."""

import json
import logging
import warnings
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from trainer.data.builtin.imagenet import ENGLISH
from trainer.data.transforms.colour import ViewInput
from trainer.models.build import restored, without_aux
from trainer.models.network import layer_by_layer
from trainer.models.output import as_output
from trainer.system.errors import UserError
from trainer.system.files import atomic_write
from trainer.weights.bundle import Weights
from trainer.weights.sources import EXPORT_FORMAT, MEAN_IMAGE

# Of the largest logit.
TOLERANCE = 1e-3


def metadata(weights: Weights) -> dict[str, str]:
    preprocessing = weights.preprocessing.as_dict()
    del preprocessing["mean_image"]
    values = {
        "trainer_format": EXPORT_FORMAT,
        "model": asdict(weights.model),
        "classes": weights.classes,
        "names": [ENGLISH.get(name, name) for name in weights.classes],
        "preprocessing": preprocessing,
    }
    return {key: json.dumps(value) for key, value in values.items()}


def write_safetensors(weights: Weights, path: Path) -> None:
    tensors = without_aux(weights.tensors)
    if weights.preprocessing.mean_image is not None:
        tensors[MEAN_IMAGE] = weights.preprocessing.mean_image
    packed = {name: value.contiguous() for name, value in tensors.items()}
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(packed, metadata(weights)))


class _Deployed(nn.Module):
    """Returns bare logits. A mean image is part of the graph, since metadata cannot hold one."""

    mean: Tensor | None

    def __init__(self, model: nn.Module, weights: Weights) -> None:
        super().__init__()
        self.model = model
        mean = ViewInput(weights.preprocessing, 1, torch.device("cpu")).mean_views
        self.register_buffer(
            "mean", None if mean is None else mean.permute(0, 3, 1, 2).contiguous()
        )

    def forward(self, images: Tensor) -> Tensor:
        return as_output(self.model(images if self.mean is None else images - self.mean)).logits


def write_onnx(weights: Weights, path: Path) -> float:
    """Returns how far ONNX Runtime's logits are from PyTorch's. Nothing is written if too far."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise UserError("ONNX export needs: pip install onnx onnxscript onnxruntime") from None
    preprocessing = weights.preprocessing
    pixels = torch.rand(
        3, preprocessing.crop, preprocessing.crop, 3, generator=torch.Generator().manual_seed(0)
    )
    images = (
        ((255 * pixels - torch.tensor(preprocessing.mean)) / torch.tensor(preprocessing.std))
        .permute(0, 3, 1, 2)
        .contiguous()
    )
    plain = layer_by_layer(restored(weights.model, len(weights.classes), weights.tensors))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Deployed(plain, weights).eval(),
            (images[:2],),
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
    assert program
    program.model.metadata_props.update(metadata(weights))
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which hold local paths
    data = program.model_proto.SerializeToString()

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    rewritten = restored(weights.model, len(weights.classes), weights.tensors)
    expected = _Deployed(rewritten, weights)(images)
    actual = [session.run(None, {"images": part.numpy()})[0] for part in (images, images[:1])]
    error = max(
        float((torch.from_numpy(each) - expected[: len(each)]).abs().max()) for each in actual
    )
    if not error <= TOLERANCE * max(1, float(expected.abs().max())):
        raise UserError(
            f"ONNX Runtime's logits differ from PyTorch's by {error:.2g}; nothing was written"
        )
    with atomic_write(path) as file:
        file.write(data)
    return error
