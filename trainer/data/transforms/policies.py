"""The augmentations that `augment.policy` names: TrivialAugment, and those that users register."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from trainer.config.augment import AugmentConfig
from trainer.data.transforms import trivial
from trainer.system.errors import UserError
from trainer.system.registry import Registry, keyword_defaults

Function = TypeVar("Function", bound=Callable[..., Tensor])


class Policy(NamedTuple):
    value_count: int
    # A generator and a number of images -> [images, value_count], on the host.
    draw: Callable[[np.random.Generator, int], np.ndarray]
    # uint8 [N, H, W, 3], those values and any options -> [N, H, W, 3] on the 0-255 scale.
    apply: Callable[..., Tensor]


AUGMENTS = Registry[Policy | None]("augment")
AUGMENTS.add_built_in("none", None)
AUGMENTS.add_built_in("trivial", Policy(trivial.VALUE_COUNT, trivial.draw, trivial.apply))


def register_augment(name: str, values: int = 8) -> Callable[[Function], Function]:
    """Decorates `function(images, values, **options)`, which `augment.policy=NAME` then selects.

    `images` is a float [N, 3, H, W] batch from 0 to 1 on the training device, and the function
    returns one of the same shape. `values` holds that many uniform random numbers for each image.
    They depend only on the seed and the step, so a run that uses no others resumes exactly.
    """
    if not isinstance(name, str):
        raise UserError('register_augment needs a name: write @register_augment("NAME")')

    def register(function: Function) -> Function:
        try:
            inspect.signature(function).bind("images", "values")
        except TypeError:
            raise UserError(
                f"the augmentation '{name}' must take (images, values), and give a default for "
                "any other parameter"
            ) from None
        policy = Policy(values, partial(_uniform, values), partial(_call, name, function))
        AUGMENTS.add(name, policy, keyword_defaults(function, skip=2))
        return function

    return register


def chosen_policy(augment: AugmentConfig) -> Policy | None:
    """With its options bound."""
    policy = AUGMENTS[augment.policy]
    known = AUGMENTS.options[augment.policy]
    if unknown := sorted(augment.options.keys() - known.keys()):
        raise UserError(
            f"augment.policy={augment.policy} has no option '{unknown[0]}'",
            f"its options are: {', '.join(known) or 'none'}",
        )
    if policy is None:
        return None
    return policy._replace(apply=partial(policy.apply, **augment.options))


def _uniform(columns: int, random: np.random.Generator, count: int) -> np.ndarray:
    return random.random((count, columns), np.float32)


def _call(
    name: str, function: Callable[..., Tensor], pixels: Tensor, values: Tensor, /, **options: Any
) -> Tensor:
    images = pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    result = function(images.div_(255), values.clone(), **options)
    is_batch = isinstance(result, Tensor) and result.shape == images.shape
    if not is_batch or not result.is_floating_point():
        got = f"{result.dtype} {list(result.shape)}" if isinstance(result, Tensor) else type(result)
        raise UserError(
            f"the augmentation '{name}' must return floats shaped like its images, "
            f"{list(images.shape)}, and returned {got}"
        )
    return (255 * result.float()).permute(0, 2, 3, 1).contiguous()
