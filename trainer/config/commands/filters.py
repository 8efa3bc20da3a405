"""Draw the first layer's kernels, and say how colour-selective each tower is.

trainer filters checkpoint=runs/photos output=filters.png
"""

from dataclasses import dataclass

from trainer.config.inference import CheckpointConfig
from trainer.config.setting import setting


@dataclass(frozen=True, kw_only=True)
class FiltersConfig(CheckpointConfig):
    output: str = setting("The .png file to write.", is_path=True)


CONFIG = FiltersConfig
