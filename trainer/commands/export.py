from dataclasses import replace
from pathlib import Path

from trainer.analysis.outputs import check_output
from trainer.commands import Result
from trainer.config.commands.export import ExportConfig
from trainer.evaluation.classifier import read_one
from trainer.evaluation.provenance import record_of
from trainer.weights.export import check_destination, write_onnx, write_safetensors


def run(config: ExportConfig) -> Result:
    path = Path(config.output)
    suffix = check_output(path, ".onnx", ".safetensors")
    check_destination(path)
    weights = read_one(config.checkpoint, config.model)
    result: dict[str, object] = {"output": str(path), "classes": len(weights.classes)}
    lines = [f"wrote {path}"]
    if suffix == ".onnx":
        error = write_onnx(weights, path)
        result["largest_difference"] = error
        lines.append(f"ONNX Runtime's logits are within {error:.1g} of PyTorch's")
    else:
        write_safetensors(
            replace(weights, data_record=record_of(weights).for_export().as_json()), path
        )
    return Result(result, lines)
