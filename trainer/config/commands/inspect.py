"""Show what training would see in a data set. Lists its splits, classes, unused files, sizes
and copies.

trainer inspect data.root=photos/ output=sheet.png
"""

from dataclasses import dataclass

from trainer.config.data import DataConfig
from trainer.config.setting import CommandConfig, setting


@dataclass(frozen=True, kw_only=True)
class InspectConfig(CommandConfig):
    data: DataConfig = setting("The data set: root (the one at data.root), demo or imagenette.")
    output: str | None = setting("Also draw a .png sheet of samples by class.", None, is_path=True)


CONFIG = InspectConfig
