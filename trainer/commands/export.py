from pathlib import Path

from trainer.analysis.outputs import check_output
from trainer.config.commands.export import ExportConfig
from trainer.evaluation.classifier import read_one
from trainer.system.console import show
from trainer.system.errors import UserError
from trainer.weights.export import write_onnx, write_safetensors


def run(config: ExportConfig) -> None:
    path = Path(config.output)
    suffix = check_output(path, ".onnx", ".safetensors")
    if suffix == ".safetensors" and path.exists():
        raise UserError(
            f"{path} exists, and may be the only copy of its weights; remove it or change output="
        )
    weights = read_one(config.checkpoint, config.model)
    result: dict[str, object] = {"output": str(path), "classes": len(weights.classes)}
    lines = [f"wrote {path}"]
    if suffix == ".onnx":
        result["largest_difference"] = error = write_onnx(weights, path)
        lines.append(f"ONNX Runtime's logits are within {error:.1g} of PyTorch's")
    else:
        write_safetensors(weights, path)
    show(result, lines, config.json)
