"""What an export says about its weights: JSON texts, under the same keys in both file types."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from torch import Tensor

from trainer.config.model import ModelConfig
from trainer.config.setting import from_dict
from trainer.data.builtin.imagenet import english_name
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.system.errors import UserError
from trainer.weights.bundle import Weights

FORMAT_KEY = "trainer_format"
FORMAT = 3
MEAN_IMAGE = "preprocessing.mean_image"


def metadata(weights: Weights) -> dict[str, str]:
    # The preprocessing already holds the mean and deviation.
    model = asdict(weights.model)
    del model["mean"], model["std"]
    preprocessing = weights.preprocessing.as_dict()
    del preprocessing["mean_image"]
    values = {
        FORMAT_KEY: FORMAT,
        "model": model,
        "classes": weights.classes,
        "names": [english_name(name) for name in weights.classes],
        "preprocessing": preprocessing,
    }
    return {key: json.dumps(value) for key, value in values.items()}


def safetensors_metadata(weights: Weights) -> dict[str, str]:
    """`eval` reads these files, so they also carry the record of the run's images."""
    return metadata(weights) | {"data_record": json.dumps(weights.data_record)}


def exported_weights(path: Path, tensors: dict[str, Tensor], texts: Mapping[str, str]) -> Weights:
    try:
        if int(texts[FORMAT_KEY]) > FORMAT:
            raise UserError(f"{path} was exported by a newer version", "upgrade trainer")
        preprocessing = json.loads(texts["preprocessing"])
        preprocessing["mean_image"] = tensors.pop(MEAN_IMAGE, None)
        return Weights(
            from_dict(ModelConfig, json.loads(texts["model"])),
            tensors,
            json.loads(texts["classes"]),
            Preprocessing.from_dict(preprocessing),
            data_record=json.loads(texts.get("data_record", "{}")),
            own_file=path,
        )
    except (KeyError, TypeError, ValueError):
        raise UserError(f"the metadata of {path} is damaged", "export it again") from None
