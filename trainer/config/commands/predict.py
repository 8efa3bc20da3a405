"""Name the most likely classes of each image.

trainer predict checkpoint=runs/photos images=photos/ output=labels.csv
"""

from dataclasses import dataclass

from trainer.config.data import LoadingConfig
from trainer.config.inference import InferenceConfig, crops_setting
from trainer.config.setting import AT_LEAST_1, setting


@dataclass(frozen=True, kw_only=True)
class PredictConfig(InferenceConfig):
    data: LoadingConfig = setting("How the images are loaded.")
    images: list[str] = setting("A file, a folder or a glob; or [a,b].", is_path=True)
    crops: int = crops_setting()
    top: int = setting("The classes to list for each image.", allowed=AT_LEAST_1)
    output: str | None = setting(
        "Also write a .csv file, a .json file or a captioned .png sheet.", is_path=True
    )


CONFIG = PredictConfig
