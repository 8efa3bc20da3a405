"""Find the training images nearest to each query in the network's last hidden layer.

trainer neighbors checkpoint=runs/photos data.root=photos/ images=cat.jpg output=near.png
"""

from dataclasses import dataclass

from trainer.config.data import DataConfig
from trainer.config.inference import InferenceConfig
from trainer.config.setting import AT_LEAST_1, Range, setting


@dataclass(frozen=True, kw_only=True)
class NeighborsConfig(InferenceConfig):
    data: DataConfig = setting("The data set: root (the one at data.root), demo or imagenette.")
    images: list[str] = setting("The queries: a file, a folder or a glob; or [a,b].", is_path=True)
    top: int = setting("The neighbours to list for each query.", allowed=AT_LEAST_1)
    code_bits: int | None = setting(
        "Search binary codes of this length, such as 256, by Hamming distance.",
        allowed=Range.between(8, 4096),
    )
    output: str | None = setting("Also write a .png sheet or a .json file.", is_path=True)


CONFIG = NeighborsConfig
