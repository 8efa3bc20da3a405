"""What an export says about its weights: JSON texts, under the same keys in both file types."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from torch import Tensor

from trainer.config.model import ModelConfig
from trainer.config.setting import from_dict
from trainer.data.builtin.imagenet import english_name
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.system.errors import UserError
from trainer.weights.bundle import Weights

FORMAT_KEY = "trainer_format"
NEWEST_FORMAT = 2
MEAN_IMAGE = "preprocessing.mean_image"

# What format 1 can say. A file that needs no more is written in it, so older readers take it.
_FORMAT_1_MODELS = ("alexnet", "googlenet", "inceptionv2", "inceptionv3", "torchvision")
_FORMAT_1_POOLS = ("max", "average")
_FORMAT_1_VIT_SIZE = 224
_FORMAT_1_KEYS = {
    *("name", "size", "dropout", "conv", "init", "activation", "norm", "lrn_alpha", "pool"),
    *("pool_overlap", "towers", "bottleneck", "factorize", "arch"),
    *("crop", "resize", "mean", "std", "interpolation"),
}


def metadata(weights: Weights) -> dict[str, str]:
    # The preprocessing already holds the mean and deviation.
    model = asdict(weights.model)
    del model["mean"], model["std"]
    preprocessing = weights.preprocessing.as_dict()
    del preprocessing["mean_image"]
    defaults = asdict(ModelConfig("")) | {f.name: f.default for f in fields(Preprocessing)}

    def needed(values: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in values.items() if k in _FORMAT_1_KEYS or v != defaults[k]}

    is_format_1 = (
        model["name"] in _FORMAT_1_MODELS
        and model["pool"] in _FORMAT_1_POOLS
        and not (str(model["arch"]).startswith("vit_") and model["size"] != _FORMAT_1_VIT_SIZE)
        and needed(model | preprocessing).keys() <= _FORMAT_1_KEYS
    )
    values = {
        FORMAT_KEY: 1 if is_format_1 else NEWEST_FORMAT,
        "model": needed(model) if is_format_1 else model,
        "classes": weights.classes,
        "names": [english_name(name) for name in weights.classes],
        "preprocessing": needed(preprocessing) if is_format_1 else preprocessing,
    }
    return {key: json.dumps(value) for key, value in values.items()}


def safetensors_metadata(weights: Weights) -> dict[str, str]:
    """`eval` reads these files, so they also carry the record of the run's images."""
    return metadata(weights) | {"data_record": json.dumps(weights.data_record)}


def exported_weights(path: Path, tensors: dict[str, Tensor], texts: Mapping[str, str]) -> Weights:
    try:
        if int(texts[FORMAT_KEY]) > NEWEST_FORMAT:
            raise UserError(f"{path} was exported by a newer version; upgrade trainer")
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
        raise UserError(f"the metadata of {path} is damaged; export it again") from None
