"""Walking the tensors in an operator's arguments or results."""

import torch
from torch import Tensor


def map_tensors(function, value):
    """`value` with `function` applied to each tensor in it. Lists become tuples."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        return tuple(map_tensors(function, each) for each in value)
    if isinstance(value, dict):
        return {key: map_tensors(function, each) for key, each in value.items()}
    return value


def tensors_in(value):
    found = []
    map_tensors(found.append, value)
    return found


def copy_into(targets, values):
    """Copies each tensor of `values` to its place in `targets`, which is nested alike."""
    if isinstance(targets, Tensor):
        targets.copy_(values)
    elif isinstance(targets, tuple):
        for target, value in zip(targets, values, strict=True):
            copy_into(target, value)
