"""Score a checkpoint on images that it has not seen: top-1, top-5 and the mean over classes.

trainer eval checkpoint=runs/photos data.root=photos/ crops=10
"""

from dataclasses import dataclass

from trainer.config.data import DataConfig
from trainer.config.inference import InferenceConfig, crops_setting
from trainer.config.setting import AT_LEAST_1, setting


@dataclass(frozen=True, kw_only=True)
class EvalConfig(InferenceConfig):
    data: DataConfig = setting("The data set: root (the one at data.root), demo or imagenette.")
    split: str | None = setting(
        "The split to score, whole. By default it is the validation split or the images that the "
        "run held out, and other training images are left out.",
        None,
        choices=("val", "test", "train"),
    )
    restrict_classes: bool = setting(
        "Predict only among the classes that the data set has, as ImageNet-A and -R are scored.",
        False,
    )
    crops: int = crops_setting()
    output: str | None = setting(
        "A folder for the report: each class, each image, confusions and the worst mistakes.",
        is_path=True,
    )
    devices: int | None = setting(
        "The processes on this host. By default there is one for each GPU, or 1 on a CPU.",
        allowed=AT_LEAST_1,
    )


CONFIG = EvalConfig
