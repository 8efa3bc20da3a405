"""Allocating an operator's results before it has run, as a launch on a card does."""

from dataclasses import dataclass
from functools import partial

import torch

from .nested import map_tensors, tensors_in


@dataclass(frozen=True)
class _Result:
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    argument: int | None  # which of the call's tensors it is, if the operator writes to one


_known_results = {}


def allocate_results(op, function, call, device):
    """The results of `op`, without their values. `function` shows their layouts on the CPU."""
    key = op, repr(map_tensors(_layout, call))
    if key not in _known_results:
        _known_results[key] = _describe_results(op, function, call)
    return _allocate(_known_results[key], tensors_in(call), device)


def _layout(tensor):
    return tensor.shape, tensor.stride(), tensor.dtype


def _describe_results(op, function, call):
    # The real values do not exist yet. 0 is always an index, and 1 always a divisor.
    try:
        stand_ins, results = _run_on_stand_ins(function, call, ones=False)
    except RuntimeError:
        stand_ins, results = _run_on_stand_ins(function, call, ones=True)
    given = [id(tensor) for tensor in tensors_in(stand_ins)]
    writes_to_arguments = any(each.alias_info for each in op._schema.returns)

    def describe(tensor):
        argument = given.index(id(tensor)) if writes_to_arguments else None
        return _Result(*_layout(tensor), argument)

    return map_tensors(describe, results)


def _run_on_stand_ins(function, call, ones):
    stand_ins = map_tensors(partial(_stand_in, ones=ones), call)
    args, kwargs = stand_ins
    return stand_ins, function(*args, **kwargs)


def _stand_in(tensor, ones):
    if not tensor.is_cuda:
        return tensor.clone()
    stand_in = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
    storage = stand_in.untyped_storage()
    # The whole storage is filled, since a tensor whose elements overlap refuses to be.
    if ones:
        stand_in.as_strided((storage.nbytes() // tensor.itemsize,), (1,)).fill_(1)
    else:
        storage.fill_(0)
    return stand_in


def _allocate(result, arguments, device):
    if isinstance(result, tuple):
        return tuple(_allocate(each, arguments, device) for each in result)
    if not isinstance(result, _Result):
        return result
    if result.argument is None:
        return torch.empty_strided(result.shape, result.strides, dtype=result.dtype, device=device)
    tensor = arguments[result.argument]
    if tensor.shape != result.shape:
        tensor.resize_(result.shape).as_strided_(result.shape, result.strides)
    return tensor
