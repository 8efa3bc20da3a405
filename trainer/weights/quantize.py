"""An ONNX graph in int8, by ONNX Runtime's own quantiser."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

from torch import Tensor

# It tells our int8 files from those that a user has converted.
PRODUCER = "trainer"


def quantized(graph: bytes, batches: Iterable[Tensor]) -> bytes:
    """`batches` are normalised images, from which each layer's range is measured."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load_from_string(graph)
    # The exporter's notes on shapes are stale once the quantiser has rewritten a layer.
    del model.graph.value_info[:]
    feeds = ({"images": batch.contiguous().numpy()} for batch in batches)
    # Weights of 7 bits cannot overflow the sums of a CPU without VNNI, so every CPU agrees.
    options = {"per_channel": True, "reduce_range": True}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "int8.onnx")
        logging.disable(logging.WARNING)  # advice that is for its own users
        try:
            if any(node.op_type == "LayerNormalization" for node in model.graph.node):
                # A few of a transformer's activations are huge, so no fixed range suits them.
                quantization.quantize_dynamic(model, path, ["MatMul"], **options)
            else:
                reader = SimpleNamespace(get_next=lambda: next(feeds, None))
                quantization.quantize_static(
                    model, path, reader, activation_type=quantization.QuantType.QUInt8, **options
                )
        finally:
            logging.disable(logging.NOTSET)
        result = onnx.load(path)
    result.producer_name = PRODUCER
    return result.SerializeToString()
