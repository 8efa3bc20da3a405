"""Copy a data set into a few large files that load several times faster. Give the result to any
command as data.root. The same command continues an interrupted pack.

trainer pack data.root=photos/ output=packed/
"""

from dataclasses import dataclass

from trainer.config.data import DataConfig
from trainer.config.setting import IMAGE_SIDE, CommandConfig, Range, setting


@dataclass(frozen=True, kw_only=True)
class PackConfig(CommandConfig):
    data: DataConfig = setting("The data set: root (the one at data.root), demo or imagenette.")
    output: str = setting("The folder to write.", is_path=True)
    short_side: int = setting(
        "Larger training images shrink to this many pixels.", allowed=IMAGE_SIDE
    )
    format: str = setting(
        "Raw pixels load faster, and take about nine times the space.", choices=("jpeg", "raw")
    )
    quality: int = setting(
        "The JPEG quality.", allowed=Range.between(1, 100), used_when={"format": ("jpeg",)}
    )
    shrink_val: bool = setting(
        "Pack validation and test images as training ones, which can change scores."
    )


CONFIG = PackConfig
