"""Whether a step changes from call to call in Python, which a graph's replays would never do."""

import itertools
import pickle
import random
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

# The code of these is known to keep nothing in Python that a step depends on.
_STEADY_PACKAGES = {"torch", "trainer", "numpy", *sys.stdlib_module_names}
# How far into an object, and how many of a collection's items, the comparison looks.
_DEPTH, _ITEMS = 4, 256


def python_change(step: Callable[[], object]) -> str | None:
    """What differs between two calls of `step`, as a phrase for a message."""
    step()  # a first call may fill caches
    generators = _global_generators()
    first, second = _Trace.of(step), _Trace.of(step)
    if _global_generators() != generators:
        return "the step draws random numbers on the host, which a graph would freeze"
    for one, other in itertools.zip_longest(first, second):
        if one != other:
            place, _ = one or other
            return f"the step changes from call to call in Python, at {place}"
    return None


def _global_generators() -> Any:
    return random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()


class _Trace(TorchDispatchMode):
    """Each of PyTorch's operations with its arguments, and all that each user's function sees."""

    def __init__(self) -> None:
        super().__init__()
        self.events: list[tuple[str, Any]] = []
        self._is_in_operation = False

    @classmethod
    def of(cls, step: Callable[[], object]) -> list[tuple[str, Any]]:
        profiler = sys.getprofile()
        with cls() as trace:
            sys.setprofile(trace._note_call)
            try:
                step()
            finally:
                sys.setprofile(profiler)
        return trace.events

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._is_in_operation = True
        try:
            if func.namespace != "profiler":
                self.events.append((str(func), _described([args, kwargs], _DEPTH)))
            return func(*args, **(kwargs or {}))
        finally:
            self._is_in_operation = False

    def _note_call(self, frame: FrameType, event: str, _: Any) -> None:
        if event != "call" or self._is_in_operation:
            return
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _STEADY_PACKAGES:
            named = [frame.f_globals.get(name) for name in frame.f_code.co_names]
            seen = [*frame.f_locals.values(), *named]
            self.events.append((frame.f_code.co_qualname, _described(seen, _DEPTH)))


def _described(value: Any, depth: int) -> Any:
    """What the host holds of `value`, in a form that can be compared."""
    if isinstance(value, bool | int | float | complex | str | np.generic | itertools.count):
        return repr(value)
    if isinstance(value, Tensor):
        return _described_tensor(value)
    if isinstance(value, torch.Generator):
        return _described_tensor(value.get_state()) if value.device.type == "cpu" else None
    if isinstance(value, random.SystemRandom):
        return value.random()
    if isinstance(value, np.ndarray | random.Random | np.random.Generator | np.random.RandomState):
        return hash(pickle.dumps(value))
    if not depth or isinstance(value, ModuleType):
        return None
    if isinstance(value, list | tuple):
        return len(value), [_described(item, depth - 1) for item in value[:_ITEMS]]
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return _described(list(fields.values()), depth)


def _described_tensor(tensor: Tensor) -> Any:
    if tensor.device.type != "cpu":
        return tensor.shape, tensor.dtype
    with _disable_current_modes():
        return tensor.shape, repr(tensor.detach().flatten()[:_ITEMS].tolist())
