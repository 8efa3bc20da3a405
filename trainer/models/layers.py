"""The layers that the networks share. Exact rewrites for speed live here, not in the tables."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainer.config.model import ModelConfig
from trainer.ops.convolution import Pair, conv2d
from trainer.ops.lrn import local_response_norm

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": lambda: nn.ReLU(inplace=True),
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}


class ConvBlock(nn.Module):
    """Convolution, BatchNorm if the network has it, then the activation."""

    def __init__(
        self,
        config: ModelConfig,
        inputs: int,
        outputs: int,
        kernel: int | Pair,
        stride: int = 1,
        pad: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__()
        height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
        self.stride, self.padding = stride, (height // 2, width // 2) if pad else (0, 0)
        self.method, self.rewrite = config.conv, True
        normed = config.norm == "batch"
        self.conv = nn.Conv2d(
            inputs, outputs, (height, width), stride, self.padding, groups=groups, bias=not normed
        )
        self.bn = nn.BatchNorm2d(outputs, eps=1e-3) if normed else None
        self.activation = ACTIVATIONS[config.activation]()
        # Before BatchNorm the weights' scale changes no output, only how fast they turn.
        self.init_scale = 0.3 if normed and config.init == "small" else 1

    @property
    def is_pointwise(self) -> bool:
        return self.conv.kernel_size == (1, 1) and self.stride == 1

    def kernel(self) -> tuple[Tensor, Tensor | None]:
        """The weight and bias, with a BatchNorm whose statistics are fixed folded into them."""
        bn = self.bn
        if bn is None or bn.training:
            return self.conv.weight, self.conv.bias
        assert bn.running_mean is not None and bn.running_var is not None
        scale = bn.weight * (bn.running_var + bn.eps).rsqrt()
        return self.conv.weight * scale.view(-1, 1, 1, 1), bn.bias - bn.running_mean * scale

    def finish(self, y: Tensor, max_pool: nn.Module | None = None) -> Tensor:
        """All that follows the convolution by `kernel()`."""
        if self.bn is not None and self.bn.training:
            y = self.bn(y)
        # The activations never decrease, so pooling first gives the same from a quarter the values.
        return self.activation(y if max_pool is None else max_pool(y))

    def forward(self, x: Tensor, max_pool: nn.Module | None = None) -> Tensor:
        if not self.rewrite:
            return self.activation(self.conv(x) if self.bn is None else self.bn(self.conv(x)))
        y = conv2d(x, *self.kernel(), self.stride, self.padding, self.conv.groups, self.method)
        return self.finish(y, max_pool)


class Pool(nn.Module):
    def __init__(self, kernel: int, stride: int, padding: int = 0, ceil: bool = False) -> None:
        super().__init__()
        self.kernel, self.stride, self.padding, self.ceil = kernel, stride, padding, ceil


class MaxPool(Pool):
    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(x, self.kernel, self.stride, self.padding, ceil_mode=self.ceil)


class AveragePool(Pool):
    """Padding counts as zeros, as in torchvision's Inception-v3."""

    def forward(self, x: Tensor) -> Tensor:
        # avg_pool2d's own padding and ceil_mode have given wrong gradients on CUDA
        # (pytorch#188344, #198119), so the input is padded here instead.
        bottom, right = ((self.kernel - size) % self.stride * self.ceil for size in x.shape[2:])
        edges = (self.padding, self.padding + right, self.padding, self.padding + bottom)
        return F.avg_pool2d(F.pad(x, edges) if any(edges) else x, self.kernel, self.stride)


POOLS: dict[str, type[Pool]] = {"max": MaxPool, "average": AveragePool}


class GridPool(nn.Module):
    """Average pooling made for one size of grid. On any other, its windows stretch with the grid.

    The layer after it thus has the same weights at every crop size.
    """

    def __init__(self, grid: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.grid, self.kernel, self.stride = grid, kernel, stride

    def forward(self, x: Tensor) -> Tensor:
        size = x.shape[2]
        if size == self.grid:
            return x if self.kernel == 1 else F.avg_pool2d(x, self.kernel, self.stride)
        # Positions in units of 1 / (size * grid) of the whole, so that overlaps are exact.
        starts = torch.arange(0, self.grid - self.kernel + 1, self.stride, device=x.device) * size
        cells = torch.arange(size, device=x.device) * self.grid
        ends = torch.minimum(starts[:, None] + self.kernel * size, cells + self.grid)
        overlap = (ends - torch.maximum(starts[:, None], cells)).clamp(min=0)
        shares = overlap.to(x.dtype) / (self.kernel * size)
        return torch.einsum("ih,nchw,jw->ncij", shares, x, shares)


class GlobalAverage(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


class ResponseNorm(nn.Module):
    def __init__(self, alpha: float, k: float, groups: int = 1) -> None:
        super().__init__()
        self.alpha, self.k, self.groups = alpha, k, groups

    def forward(self, x: Tensor) -> Tensor:
        return local_response_norm(x, self.groups, self.alpha, self.k)


def dense(config: ModelConfig, inputs: int, outputs: int, dropout: float) -> nn.Module:
    activation = ACTIVATIONS[config.activation]()
    return nn.Sequential(nn.Linear(inputs, outputs), activation, nn.Dropout(dropout))
