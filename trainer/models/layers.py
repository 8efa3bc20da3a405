"""The layers that the networks share. Exact rewrites for speed live here, not in the tables.

A layer runs as written, calling each of its modules, until a `Network` sets its `rewrite`.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainer.config.model import ModelConfig
from trainer.ops.convolution import Pair, conv2d
from trainer.ops.lrn import local_response_norm, plain_response_norm
from trainer.ops.pooling import Pooling, Window, zero_padded_average

# These branch on sizes, so torch.fx records each as one call.
torch.fx.wrap("plain_response_norm")
torch.fx.wrap("zero_padded_average")
torch.fx.wrap("_grid_pool")

Shape = tuple[int, ...]  # channels, height and width

# None works in place, which would break full backward hooks on the layer before it.
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}


class SpatialLayer(nn.Module):
    """Maps an image of features to another, whose shape is known without running it."""

    def output_shape(self, shape: Shape) -> Shape:
        raise NotImplementedError


def shape_after(layers: Sequence[SpatialLayer], shape: Shape) -> Shape:
    for layer in layers:
        shape = layer.output_shape(shape)
    return shape


class ConvBlock(SpatialLayer):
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
        self.stride = stride
        self.padding = (height // 2, width // 2) if pad else (0, 0)
        self.groups = groups
        self.windows = (
            Window(height, stride, self.padding[0]),
            Window(width, stride, self.padding[1]),
        )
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
        return self.conv.kernel_size == (1, 1) and self.stride == 1 and self.groups == 1

    def output_shape(self, shape: Shape) -> Shape:
        down, across = self.windows
        return self.conv.out_channels, down.output_size(shape[1]), across.output_size(shape[2])

    def weight_and_bias(self) -> tuple[Tensor, Tensor | None]:
        """The convolution's, with a BatchNorm whose statistics are fixed folded into them."""
        bn = self.bn
        if bn is None or bn.training:
            return self.conv.weight, self.conv.bias
        assert bn.running_mean is not None and bn.running_var is not None
        scale = bn.weight * (bn.running_var + bn.eps).rsqrt()
        return self.conv.weight * scale.view(-1, 1, 1, 1), bn.bias - bn.running_mean * scale

    def finish(self, y: Tensor, max_pool: nn.Module | None = None) -> Tensor:
        """All that follows the convolution by `weight_and_bias()`."""
        if self.bn is not None and self.bn.training:
            y = self.bn(y)
        # The activations never decrease, so pooling first gives the same from a quarter the values.
        if max_pool is not None:
            y = max_pool(y)
        return y.relu_() if isinstance(self.activation, nn.ReLU) else self.activation(y)

    def forward(self, x: Tensor, max_pool: nn.Module | None = None) -> Tensor:
        if not self.rewrite:
            y = self.conv(x)
            return self.activation(y if self.bn is None else self.bn(y))
        weight, bias = self.weight_and_bias()
        y = conv2d(x, weight, bias, self.stride, self.padding, self.groups, self.method)
        return self.finish(y, max_pool)


class Pool(SpatialLayer):
    """One or more passes of max or average pooling."""

    def __init__(self, *passes: Pooling) -> None:
        super().__init__()
        self.passes = passes

    def output_shape(self, shape: Shape) -> Shape:
        size = shape[1:]
        for pooling in self.passes:
            size = pooling.output_size(size)
        return shape[0], *size

    def forward(self, x: Tensor) -> Tensor:
        for window, is_max in self.passes:
            if is_max:
                kernel, stride, padding, ceil = window
                x = F.max_pool2d(x, kernel, stride, padding, ceil_mode=ceil)
            else:
                x = zero_padded_average(x, window, window)
        return x

    def extra_repr(self) -> str:
        return ", ".join(str(pooling.window) for pooling in self.passes)


class MaxPool(Pool):
    def __init__(self, kernel: int, stride: int, padding: int = 0, ceil: bool = False) -> None:
        super().__init__(Pooling(Window(kernel, stride, padding, ceil), is_max=True))


class AveragePool(Pool):
    """Padding counts as zeros, as in torchvision's Inception-v3."""

    def __init__(self, kernel: int, stride: int, padding: int = 0, ceil: bool = False) -> None:
        super().__init__(Pooling(Window(kernel, stride, padding, ceil), is_max=False))
        self.stride = stride


class BlurPool(Pool):
    """Zhang 2019: a max pool at every position, blurred by [1, 2, 1] / 4, then subsampled."""

    def __init__(self, kernel: int, stride: int, padding: int = 0, ceil: bool = False) -> None:
        # Padding takes the place of rounding up, whose last window would be mostly outside.
        dense_max = Window(kernel, 1, (kernel - 1) // 2 if ceil else padding)
        # Two averages of neighbouring pairs make that blur, with no grouped convolution.
        super().__init__(
            Pooling(dense_max, is_max=True),
            Pooling(Window(2, 1, padding=1), is_max=False),
            Pooling(Window(2, stride), is_max=False),
        )


def _blurred_if_strided(kernel: int, stride: int, padding: int = 0, ceil: bool = False) -> Pool:
    kind = BlurPool if stride > 1 else MaxPool
    return kind(kernel, stride, padding, ceil)


POOLS: dict[str, Callable[..., Pool]] = {
    "max": MaxPool,
    "average": AveragePool,
    "blur": _blurred_if_strided,
}


class GridPool(SpatialLayer):
    """Average pooling made for one size of grid. On any other, its windows stretch with the grid.

    The layer after it thus has the same weights at every crop size.
    """

    def __init__(self, grid: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.grid = grid
        self.window = Window(kernel, stride)

    def output_shape(self, shape: Shape) -> Shape:
        side = self.window.output_size(self.grid)
        return shape[0], side, side

    def forward(self, x: Tensor) -> Tensor:
        return _grid_pool(x, self.grid, self.window.kernel, self.window.stride)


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


class ResponseNorm(SpatialLayer):
    def __init__(self, alpha: float, k: float, groups: int = 1) -> None:
        super().__init__()
        self.alpha = alpha
        self.k = k
        self.groups = groups
        self.rewrite = False

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def forward(self, x: Tensor) -> Tensor:
        normalize = local_response_norm if self.rewrite else plain_response_norm
        return normalize(x, self.groups, self.alpha, self.k)


def dense(config: ModelConfig, inputs: int, outputs: int, dropout: float) -> nn.Module:
    activation = ACTIVATIONS[config.activation]()
    return nn.Sequential(nn.Linear(inputs, outputs), activation, nn.Dropout(dropout))
