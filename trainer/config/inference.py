"""The settings that the commands on trained weights share."""

from dataclasses import dataclass
from typing import Any

from trainer.config.model import ModelConfig
from trainer.config.runtime import ModelCommandConfig, RuntimeConfig
from trainer.config.setting import AT_LEAST_1, setting

CROPS = (1, 10, 144)


@dataclass(frozen=True, kw_only=True)
class CheckpointConfig(ModelCommandConfig):
    checkpoint: list[str] = setting(
        "A run folder (its best.pt), a weights file or pretrained:NAME. "
        "For eval and predict, [a,b] is an ensemble.",
        is_path=True,
    )
    model: ModelConfig | None = setting(
        "The network in a weights file that does not say so itself.", None
    )


@dataclass(frozen=True, kw_only=True)
class InferenceConfig(CheckpointConfig, RuntimeConfig):
    batch_size: int | None = setting("The views in one forward pass.", None, allowed=AT_LEAST_1)


def crops_setting() -> Any:
    return setting("The views that are averaged for each image.", choices=CROPS)
