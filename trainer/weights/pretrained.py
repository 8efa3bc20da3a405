"""`pretrained:NAME`: published ImageNet weights, with the preprocessing they were scored with."""

import difflib
import pickle
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path

import safetensors.torch

from trainer.config.model import ModelConfig
from trainer.data.builtin.imagenet import WNIDS
from trainer.data.transforms.preprocessing import NORMALIZATIONS, Preprocessing
from trainer.models.adapters import torchvision_models
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.weights.bundle import Weights

INCEPTION_V3 = ModelConfig("inceptionv3", size=299, dropout=0.2)
# torchvision's Inception-v3 weights, as timm publishes them.
INCEPTION_V3_REPOSITORY = "timm/inception_v3.tv_in1k"


def pretrained(name: str) -> Weights:
    if name == "inceptionv3":
        tensors = safetensors.torch.load_file(_from_hub(INCEPTION_V3_REPOSITORY))
        return Weights(INCEPTION_V3, tensors, WNIDS, usual_preprocessing(INCEPTION_V3))
    if name not in torchvision_models.architectures():
        close = difflib.get_close_matches(
            name, ["inceptionv3", *torchvision_models.architectures()], n=3
        )
        raise UserError(f"there is no pretrained:{name}; try {', '.join(close) or 'inceptionv3'}")
    if name in ("alexnet", "googlenet"):
        say(f"pretrained:{name} is torchvision's variant (model=torchvision), not the paper's")
    return _from_torchvision(name)


def usual_preprocessing(model: ModelConfig) -> Preprocessing:
    """What published weights for this network expect, unless they say otherwise."""
    if model.name == "inceptionv3" or model.arch == "inception_v3":
        return Preprocessing.standard(299, "symmetric")
    return Preprocessing.standard(
        model.size, "symmetric" if model.arch == "googlenet" else "imagenet"
    )


def _from_hub(repository: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, "model.safetensors")
    try:
        return Path(
            cached if isinstance(cached, str) else hf_hub_download(repository, "model.safetensors")
        )
    except Exception as error:  # the hub's own errors, and its HTTP client's
        raise UserError(
            f"could not download {repository} from huggingface.co ({type(error).__name__}); "
            "check the connection, or give a file in place of pretrained:"
        ) from None


def _from_torchvision(arch: str) -> Weights:
    import torchvision

    published = torchvision.models.get_model_weights(arch).DEFAULT
    try:
        with redirect_stdout(sys.stderr):
            tensors = published.get_state_dict(check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise UserError(f"could not download {published.url}: {error}") from None
    except pickle.UnpicklingError:
        raise UserError(
            f"{published.url} is in PyTorch's old format, which this PyTorch cannot read safely; "
            "give the weights as a .safetensors file"
        ) from None
    if arch.startswith("densenet"):  # its files predate a change of names
        tensors = {re.sub(r"\.(norm|conv)\.([12])\.", r".\1\2.", k): v for k, v in tensors.items()}
    preprocessing = published.transforms()
    scale = [255 * each for each in preprocessing.mean], [255 * each for each in preprocessing.std]
    # These two undo ImageNet's normalisation inside the network, when given their weights.
    mean, std = NORMALIZATIONS["symmetric"] if arch in torchvision_models.WITH_AUX_HEADS else scale
    crop, resize = preprocessing.crop_size[0], preprocessing.resize_size[0]
    preprocessing = Preprocessing(crop, resize, mean, std, preprocessing.interpolation.value)
    return Weights(ModelConfig("torchvision", size=crop, arch=arch), tensors, WNIDS, preprocessing)
