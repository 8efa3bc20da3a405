from pathlib import Path

from trainer.commands import Result
from trainer.config.commands.export import ExportConfig
from trainer.evaluation.classifier import read_one
from trainer.system.errors import UserError
from trainer.weights.export import check_destination, write_onnx, write_safetensors


def run(config: ExportConfig) -> Result:
    path = Path(config.output)
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".safetensors") or path.is_dir():
        raise UserError(f"output={path} must be a file ending in .onnx or .safetensors")
    check_destination(path)
    weights = read_one(config.checkpoint, config.model)
    result: dict[str, object] = {"output": str(path), "classes": len(weights.classes)}
    lines = [f"wrote {path}"]
    if suffix == ".onnx":
        error = write_onnx(weights, path)
        result["largest_difference"] = error
        lines.append(f"ONNX Runtime's logits are within {error:.1g} of PyTorch's")
    else:
        write_safetensors(weights, path)
    return Result(result, lines)
