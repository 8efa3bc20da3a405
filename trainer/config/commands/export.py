"""Write a model for deployment, with its class names and preprocessing in the metadata.

trainer export checkpoint=runs/photos output=model.onnx
"""

from dataclasses import dataclass

from trainer.config.inference import CheckpointConfig
from trainer.config.setting import setting


@dataclass(frozen=True, kw_only=True)
class ExportConfig(CheckpointConfig):
    output: str = setting(
        "A .onnx file (needs the onnx extra) or a .safetensors file.", is_path=True
    )


CONFIG = ExportConfig
