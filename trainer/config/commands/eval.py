"""Score a checkpoint on a validation split: top-1, top-5 and the number of images.

trainer eval checkpoint=runs/photos data.root=photos/ crops=10
"""

from dataclasses import dataclass

from trainer.config.data import DataConfig
from trainer.config.inference import InferenceConfig, crops_setting
from trainer.config.setting import AT_LEAST_1, setting


@dataclass(kw_only=True)
class EvalConfig(InferenceConfig):
    data: DataConfig = setting("The data set: root (the one at data.root), demo or imagenette.")
    crops: int = crops_setting()
    output: str | None = setting(
        "A folder for the report: each class, confusions and the worst mistakes.", is_path=True
    )
    devices: int | None = setting(
        "The processes on this host. By default there is one for each GPU, or 1 on a CPU.",
        allowed=AT_LEAST_1,
    )


CONFIG = EvalConfig
