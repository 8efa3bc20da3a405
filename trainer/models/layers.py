"""The layers that the networks share. Exact rewrites for speed live here, not in the tables."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainer.config.model import ModelConfig
from trainer.ops.convolution import Pair, conv2d
from trainer.ops.lrn import local_response_norm, plain_response_norm
from trainer.ops.pooling import Window, zero_padded_average

# These branch on sizes, so torch.fx records each as one call.
torch.fx.wrap("plain_response_norm")
torch.fx.wrap("_average_pool")
torch.fx.wrap("_grid_pool")

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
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
        self.method = config.conv
        self.rewrite = False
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
        if max_pool is not None:
            y = max_pool(y)
        return y.relu_() if isinstance(self.activation, nn.ReLU) else self.activation(y)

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
        return _average_pool(x, self.kernel, self.stride, self.padding, self.ceil)


def _average_pool(x: Tensor, kernel: int, stride: int, padding: int, ceil: bool) -> Tensor:
    window = Window(kernel, stride, padding, ceil)
    return zero_padded_average(x, window, window)


POOLS: dict[str, type[Pool]] = {"max": MaxPool, "average": AveragePool}


class GridPool(nn.Module):
    """Average pooling made for one size of grid. On any other, its windows stretch with the grid.

    The layer after it thus has the same weights at every crop size.
    """

    def __init__(self, grid: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.grid, self.kernel, self.stride = grid, kernel, stride

    def forward(self, x: Tensor) -> Tensor:
        return _grid_pool(x, self.grid, self.kernel, self.stride)


def _grid_pool(x: Tensor, grid: int, kernel: int, stride: int) -> Tensor:
    height, width = x.shape[2:]
    if height == grid and width == grid:
        return x if kernel == 1 else F.avg_pool2d(x, kernel, stride)

    def shares(size: int) -> Tensor:
        # Positions are in units of 1 / (size * grid) of the whole, so that overlaps are exact.
        starts = torch.arange(0, grid - kernel + 1, stride, device=x.device)[:, None] * size
        cells = torch.arange(size, device=x.device) * grid
        ends = torch.minimum(starts + kernel * size, cells + grid)
        overlap = (ends - torch.maximum(starts, cells)).clamp(min=0)
        return overlap.to(x.dtype) / (kernel * size)

    down = shares(height)
    across = down if width == height else shares(width)
    return torch.einsum("ih,nchw,jw->ncij", down, x, across)


class GlobalAverage(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


class ResponseNorm(nn.Module):
    def __init__(self, alpha: float, k: float, groups: int = 1) -> None:
        super().__init__()
        self.alpha, self.k, self.groups = alpha, k, groups
        self.rewrite = False

    def forward(self, x: Tensor) -> Tensor:
        normalize = local_response_norm if self.rewrite else plain_response_norm
        return normalize(x, self.groups, self.alpha, self.k)


def dense(config: ModelConfig, inputs: int, outputs: int, dropout: float) -> nn.Module:
    activation = ACTIVATIONS[config.activation]()
    return nn.Sequential(nn.Linear(inputs, outputs), activation, nn.Dropout(dropout))
