"""Building a network whose starting weights do not matter."""

import torch
from torch import Tensor, nn

_DRAWS = {
    Tensor.normal_,
    Tensor.uniform_,
    Tensor.erfinv_,  # the slow part of a truncated normal
    nn.init.normal_,
    nn.init.uniform_,
    nn.init.kaiming_uniform_,
}


class skip_init(torch.overrides.TorchFunctionMode):
    """Skips drawing parameters, which takes most of a build's time. Buffers are still filled."""

    def __torch_function__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        kwargs = kwargs or {}
        if func in _DRAWS:
            tensor = args[0] if args else kwargs["tensor"]
            if isinstance(tensor, nn.Parameter):
                return tensor
        return func(*args, **kwargs)
