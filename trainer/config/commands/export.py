"""Write a model for deployment, with its class names and preprocessing in the metadata.

trainer export checkpoint=runs/photos output=model.onnx
"""

from dataclasses import dataclass

from trainer.config.data import DataConfig
from trainer.config.inference import CheckpointConfig
from trainer.config.setting import setting


@dataclass(frozen=True, kw_only=True)
class ExportConfig(CheckpointConfig):
    output: str = setting(
        "A .onnx file (needs the onnx extra) or a .safetensors file.", is_path=True
    )
    quantize: bool = setting(
        "Write ONNX in int8, calibrated on training images and scored on the validation images.",
        False,
    )
    data: DataConfig = setting("The data set for quantize=true.")


CONFIG = ExportConfig
