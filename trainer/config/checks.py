"""Every check that needs the settings alone, made before any work starts."""

import math
from dataclasses import asdict
from typing import Any

from trainer.config.schema import LoadingConfig, ModelConfig, TrainConfig
from trainer.system.errors import UserError

CHOICES: dict[str, tuple[object, ...]] = {
    "device": ("auto", "cpu", "cuda", "mps"),
    "precision": ("auto", "fp32", "bf16", "fp16"),
    "parallel": ("ddp", "split"),
    "gradient_exchange": ("fp32", "bf16", "fp16"),
    "crops": (1, 10, 144),
    "format": ("jpeg", "raw"),
    "data.name": ("root", "demo", "imagenette"),
    "model.name": ("alexnet", "googlenet", "inceptionv2", "inceptionv3", "torchvision"),
    "model.conv": ("auto", "direct", "fft"),
    "model.activation": ("relu", "tanh", "sigmoid"),
    "model.norm": ("batch", "lrn", "none"),
    "model.pool": ("max", "average"),
    "model.towers": ("two", "one", "full"),
    "optimizer.name": ("sgd", "rmsprop"),
    "schedule.name": ("cosine", "linear", "step", "plateau"),
    "augment.crop": ("resized", "square"),
    "augment.flip": ("random", "alternate", "none"),
    "augment.interpolation": ("bilinear", "nearest", "bicubic", "random"),
    "augment.normalize": ("imagenet", "symmetric", "mean", "mean_image"),
}

_ABOVE_0, _BELOW_1, _ANY = math.ulp(0), math.nextafter(1, 0), 1e18
RANGES: list[tuple[str, float, float, str]] = [
    (
        "1 or more",
        1,
        _ANY,
        "epochs batch_size accumulate devices top classes schedule.every schedule.patience "
        "recipe.batch_size",
    ),
    (
        "0 or more",
        0,
        _ANY,
        "seed fold save_minutes data.workers optimizer.lr optimizer.weight_decay recipe.lr "
        "loss.aux_weight augment.pca_noise model.lrn_alpha schedule.warmup_steps schedule.cuts",
    ),
    ("above 0", _ABOVE_0, _ANY, "clip_norm seconds optimizer.eps"),
    ("2 or more", 2, _ANY, "folds"),
    (
        "at least 0 and below 1",
        0,
        _BELOW_1,
        "optimizer.momentum optimizer.rho loss.label_smoothing model.dropout average "
        "augment.photometric data.max_unreadable schedule.warmup_share",
    ),
    ("above 0 and below 1", _ABOVE_0, _BELOW_1, "data.holdout"),
    ("above 0 and at most 1", _ABOVE_0, 1, "augment.min_area augment.start_scale schedule.factor"),
    ("from 1 to 100", 1, 100, "quality"),
    ("from 16 to 2048", 16, 2048, "short_side data.crop model.size"),
    ("from 8 to 4096", 8, 4096, "code_bits"),
]

_SHARED = {"name", "size", "dropout", "conv", "init", "activation", "norm", "pool"}
MODEL_SETTINGS = {
    "alexnet": _SHARED | {"lrn_alpha", "pool_overlap", "towers"},
    "googlenet": _SHARED | {"lrn_alpha", "pool_overlap", "bottleneck"},
    "inceptionv2": _SHARED,
    "inceptionv3": _SHARED | {"factorize"},
    "torchvision": {"name", "size", "arch"},
}
PAPER_INITS = {"alexnet": ("authors", "text"), "googlenet": ("caffe",)}
SMALLEST_CROP = {"alexnet": 64, "inceptionv3": 75}


def smallest_crop(model: ModelConfig) -> int:
    return SMALLEST_CROP.get(model.name, 32)


def check_smallest_crop(model: ModelConfig, crop: int) -> None:
    if crop < smallest_crop(model):
        raise UserError(
            f"data.crop={crop} is too small for {model.name}; use {smallest_crop(model)} or more"
        )


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= (
            flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def check(config: Any) -> None:
    values = {key: value for key, value in flatten(asdict(config)).items() if value is not None}
    for key, choices in CHOICES.items():
        if key in values and values[key] not in choices:
            raise UserError(f"{key}={values[key]} is not one of {', '.join(map(str, choices))}")
    for allowed, low, high, keys in RANGES:
        for key in keys.split():
            if key in values and not low <= values[key] <= high:
                raise UserError(f"{key}={values[key]} must be {allowed}")
    model, data = getattr(config, "model", None), getattr(config, "data", None)
    if model:
        _check_model(model, data)
    if isinstance(config, TrainConfig):
        _check_training(config)


def _check_model(model: ModelConfig, data: LoadingConfig | None) -> None:
    unset = asdict(ModelConfig(model.name))
    for key, value in asdict(model).items():
        if key not in MODEL_SETTINGS[model.name] and value != unset[key]:
            raise UserError(f"model={model.name} has no setting model.{key}; remove it")
    if model.name == "torchvision" and not model.arch:
        raise UserError("model=torchvision needs a network, such as model.arch=resnet50")
    if model.norm == "lrn" and "lrn_alpha" not in MODEL_SETTINGS[model.name]:
        raise UserError(f"model={model.name} has no LRN layers; use model.norm=batch or none")
    inits = ("he", "small", *PAPER_INITS.get(model.name, ()))
    if model.init not in inits:
        raise UserError(f"model.init={model.init} is not one of {', '.join(inits)}")
    check_smallest_crop(model, (data and data.crop) or model.size)


def _check_training(config: TrainConfig) -> None:
    if config.parallel == "split":
        if config.model.name != "alexnet":
            raise UserError(f"parallel=split is for model=alexnet, not {config.model.name}")
        if config.model.towers != "two":
            raise UserError(f"parallel=split needs model.towers=two, not {config.model.towers}")
    if config.freeze and not config.init:
        raise UserError("freeze=true would freeze random weights; add init=RUN or pretrained:NAME")
    if config.optimizer.nesterov and not config.optimizer.momentum:
        raise UserError("optimizer.nesterov=true needs optimizer.momentum above 0")
    if config.fold is not None and config.fold >= (config.folds or 0):
        raise UserError(f"fold={config.fold} needs folds={config.fold + 1} or more")
    wants_mean_image = config.augment.normalize == "mean_image" and not config.init
    if wants_mean_image and (config.augment.crop != "square" or config.augment.start_scale < 1):
        raise UserError("augment.normalize=mean_image needs augment.crop=square at a fixed size")
