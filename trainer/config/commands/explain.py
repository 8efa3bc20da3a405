"""Draw Grad-CAM over photos, and a chosen layer's feature maps.

trainer explain checkpoint=runs/photos images=cat.jpg output=cam.png
"""

from dataclasses import dataclass

from trainer.config.data import LoadingConfig
from trainer.config.inference import InferenceConfig
from trainer.config.setting import AT_LEAST_1, Range, setting


@dataclass(frozen=True, kw_only=True)
class ExplainConfig(InferenceConfig):
    data: LoadingConfig = setting("How the images are loaded.")
    images: list[str] = setting("A file, a folder or a glob; or [a,b].", is_path=True)
    layer: str | None = setting(
        "The submodule to explain at. By default it is the last one that gives feature maps.", None
    )
    maps: int | None = setting(
        "The feature maps to draw for each photo. By default there are 16 if layer is given.",
        None,
        allowed=Range.between(0, 64),
    )
    target: str | None = setting(
        "The class to explain. By default it is each photo's most likely one.",
        None,
        is_path=True,  # a class's name is taken as typed, as a path is
    )
    top: int = setting("The classes to list for each image.", allowed=AT_LEAST_1)
    output: str = setting("The .png file to write.", is_path=True)


CONFIG = ExplainConfig
