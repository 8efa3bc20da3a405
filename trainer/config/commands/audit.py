"""Rank the training images by how likely their label is wrong. The data is not changed.

trainer audit data.root=photos/ output=audit/
"""

from dataclasses import dataclass

from trainer.config.data import DataConfig
from trainer.config.inference import InferenceConfig
from trainer.config.setting import setting


@dataclass(frozen=True, kw_only=True)
class AuditConfig(InferenceConfig):
    data: DataConfig = setting("The data set: root (the one at data.root), demo or imagenette.")
    output: str | None = setting(
        "A folder for the suspects' table and sheet, and the near-duplicates.", is_path=True
    )


CONFIG = AuditConfig
