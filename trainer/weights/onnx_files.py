"""Our ONNX exports as weights that can be scored, through ONNX Runtime on the CPU."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainer.system.errors import UserError, missing_extra, summary_of
from trainer.weights.bundle import Weights
from trainer.weights.metadata import FORMAT_KEY, exported_weights


class OnnxNetwork(nn.Module):
    def __init__(self, graph: bytes) -> None:
        super().__init__()
        self.session = _session(graph)

    def forward(self, images: Tensor) -> Tensor:
        (logits,) = self.session.run(None, {"images": images.cpu().contiguous().numpy()})
        return torch.from_numpy(logits).to(images.device)


def read_onnx(path: Path) -> Weights:
    graph = path.read_bytes()
    try:
        texts = _session(graph, is_optimized=False).get_modelmeta().custom_metadata_map
    except UserError:
        raise
    except Exception as error:  # ONNX Runtime's own, which share no base
        raise UserError(f"ONNX Runtime cannot read {path}: {summary_of(error)}") from None
    if FORMAT_KEY not in texts:
        raise UserError(
            f"{path} names no classes or preprocessing, since `trainer export` did not write it"
        )
    return replace(exported_weights(path, {}, texts), onnx=graph)


def _session(graph: bytes, is_optimized: bool = True) -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise missing_extra("an ONNX file", "onnx") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would spin between batches, on the cores that decode the next one.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not is_optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
