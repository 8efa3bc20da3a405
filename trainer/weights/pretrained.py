"""`pretrained:NAME`: published weights, with the preprocessing that they were scored with."""

import difflib
import pickle
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import safetensors.torch
from torch import Tensor

from trainer.config.model import ModelConfig
from trainer.data.builtin.imagenet import WNIDS
from trainer.models.adapters import timm_models, torchvision_models
from trainer.models.registry import MODELS
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.weights.bundle import Weights

INCEPTION_V3 = ModelConfig("inceptionv3", size=299, dropout=0.2)
# torchvision's Inception-v3 weights, as timm publishes them.
INCEPTION_V3_REPOSITORY = "timm/inception_v3.tv_in1k"
# timm's own size for DINOv2 is 518 pixels, which costs ten times as much.
DINOV2, DINOV2_CROP = "vit_small_patch14_dinov2.lvd142m", 168
_SHORT_NAMES = ["inceptionv3", "dinov2"]


def pretrained(name: str) -> Weights:
    if name == "inceptionv3":
        preprocessing = MODELS[name].preprocessing(INCEPTION_V3)
        return Weights(INCEPTION_V3, _from_hub(INCEPTION_V3_REPOSITORY), WNIDS, preprocessing)
    if name == "dinov2":
        weights = _from_timm(DINOV2)
        return replace(weights, preprocessing=weights.preprocessing.at_crop(DINOV2_CROP))
    if name.startswith("timm/"):
        return _from_timm(name.removeprefix("timm/"))
    if name not in torchvision_models.architectures():
        close = difflib.get_close_matches(
            name, [*_SHORT_NAMES, *torchvision_models.architectures()], n=3
        )
        if timm_models.has_network(name.partition(".")[0]):
            close = [f"timm/{name}"]
        advice = ", ".join(f"pretrained:{other}" for other in close or [*_SHORT_NAMES, "timm/NAME"])
        raise UserError(f"there is no pretrained:{name}", f"try {advice}")
    if name in ("alexnet", "googlenet"):
        say(f"pretrained:{name} is torchvision's variant (model=torchvision), not the paper's")
    return _from_torchvision(name)


def usual_classes(count: int, model: ModelConfig) -> list[str]:
    """ImageNet's wnids, if one of its editions has that many classes; else numbers."""
    if count == len(WNIDS):
        return WNIDS
    wnids = timm_models.imagenet_classes(count) if model.name == "timm" else None
    return wnids or [str(number) for number in range(count)]


def _from_hub(repository: str, file_name: str = "model.safetensors") -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, file_name)
    try:
        path = cached if isinstance(cached, str) else hf_hub_download(repository, file_name)
    except Exception as error:  # the hub's own errors, and its HTTP client's
        raise UserError(
            f"could not download {file_name} of {repository} from huggingface.co "
            f"({type(error).__name__})",
            "check the connection, or give a file",
        ) from None
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError:
        raise UserError(f"{Path(path).resolve()} is damaged", "delete it and try again") from None


def _from_timm(name: str) -> Weights:
    described = timm_models.metadata(name)
    if not described["hf_hub_id"]:
        raise UserError(
            f"timm has published no weights for {name} on huggingface.co",
            f"model=timm model.arch={name} trains it from scratch",
        )
    # With its tag, the name keeps its meaning when timm changes a network's default weights.
    arch = ".".join(filter(None, [described["architecture"], described["tag"]]))
    model = ModelConfig("timm", size=described["input_size"][-1], arch=arch)
    if not timm_models.has_exact_view(described):
        say(
            f"timm pads or trims the images of {arch} in its own way, so scores may differ a little"
        )
    # Pickled files are never fetched. Those of OpenCLIP have a safetensors twin.
    is_clip = str(described["hf_hub_filename"]).startswith("open_clip")
    file_name = "open_clip_model.safetensors" if is_clip else "model.safetensors"
    count = described["num_classes"]
    tensors = timm_models.converted(model, count, _from_hub(described["hf_hub_id"], file_name))
    return Weights(model, tensors, usual_classes(count, model), MODELS["timm"].preprocessing(model))


def _from_torchvision(arch: str) -> Weights:
    published = torchvision_models.published_weights(arch)
    try:
        with redirect_stdout(sys.stderr):
            tensors = published.get_state_dict(check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise UserError(f"could not download {published.url}: {error}") from None
    except pickle.UnpicklingError:
        raise UserError(
            f"{published.url} is in PyTorch's old format, which this PyTorch cannot read safely",
            "give the weights as a .safetensors file",
        ) from None
    transform = published.transforms()
    model = ModelConfig("torchvision", size=transform.crop_size[0], arch=arch)
    entry = MODELS[model.name]
    preprocessing = replace(
        entry.preprocessing(model),
        resize=transform.resize_size[0],
        interpolation=transform.interpolation.value,
    )
    return Weights(model, entry.renamed(model, tensors), WNIDS, preprocessing)
