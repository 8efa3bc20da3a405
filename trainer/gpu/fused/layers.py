"""How the shared layers run on the Triton kernels. Importing this module imports Triton."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainer.data.transforms.raw_images import RawImages
from trainer.gpu.fused.stages import groups_in
from trainer.gpu.fused.streams import convolve_with_weights_aside, lanes, release_weights, share
from trainer.gpu.kernels import functions
from trainer.gpu.kernels.batch_norm import Statistics
from trainer.gpu.kernels.fold import folded
from trainer.gpu.kernels.folding import Folding
from trainer.gpu.kernels.slices import Join, Slices, Slot, Split
from trainer.models.branches import Branches
from trainer.models.layers import ConvBlock, GridPool, Pool, ResponseNorm, shape_after
from trainer.ops.convolution import Pair
from trainer.ops.pooling import Pooling

Step = ConvBlock | ResponseNorm | Pooling


class Tower(NamedTuple):
    number: int
    of: int

    def part(self, whole: Tensor) -> Tensor:
        """This tower's output channels of a parameter or buffer."""
        return whole if self.of == 1 else whole.chunk(self.of)[self.number]


WHOLE = Tower(0, of=1)


@dataclass(frozen=True)
class Kernels:
    """Runs layers in training mode, with their own parameters and buffers.

    Convolutions stay PyTorch's. `coverage.py` decides beforehand which networks may come here.
    """

    dtype: torch.dtype
    side_streams: bool

    def stage(self, layers: Sequence[Any], x: Tensor | RawImages) -> Tensor:
        first = layers[0]
        if isinstance(x, RawImages):
            if self.side_streams:
                release_weights(x.pixels.device)
            margin = 0
            if isinstance(first, nn.ZeroPad2d):
                margin = first.padding[1]
                layers = layers[1:]
            y = self._convolve_pixels(layers[0], x, margin)
        elif isinstance(first, ConvBlock):
            y = self._convolve_block(first, x, WHOLE)
        elif isinstance(first, Pool | ResponseNorm):
            return self.run(layers, x)
        else:
            return self._branches(first, x) if isinstance(first, Branches) else first(x)
        towers = max(groups_in(layers))
        return self.finish(layers, y) if towers == 1 else self._finish_towers(layers, y, towers)

    def head(self, head: nn.Sequential, x: Tensor) -> tuple[Tensor, Tensor]:
        """An auxiliary head's logits, and the `x` that the rest of the network is to read."""
        layers = list(head)
        first = layers[0]
        y = x
        if isinstance(first, GridPool) and x.shape[2:] == (first.grid, first.grid):
            y, x = self.pool([Pooling(first.window, is_max=False)], x)
            layers = layers[1:]
        for layer in layers:
            if isinstance(layer, ConvBlock):
                y = y.contiguous(memory_format=torch.channels_last)
            y = self.stage([layer], y)
        return y, x

    def pool(
        self, passes: Sequence[Pooling], x: Tensor, into: Slot | None = None
    ) -> tuple[Tensor, Tensor]:
        """The result, and the `x` that other layers are to read."""
        first, *rest = passes
        y, x = functions.Pool.apply(x, first, None if rest else into, None)
        return self.pool(rest, y, into)[0] if rest else y, x

    def convolve(
        self, x: Tensor, make_weight: Callable[[], Tensor], stride: int = 1, padding: Pair = (0, 0)
    ) -> Tensor:
        if self.side_streams:
            return convolve_with_weights_aside(x, make_weight, stride, padding)
        return F.conv2d(x, make_weight().to(x.dtype), None, stride, padding)

    def run(self, layers: Sequence[nn.Module], x: Tensor, into: Slot | None = None) -> Tensor:
        """Runs blocks, pools and LRNs in turn. The last one writes to `into`."""
        return self._run(layers, x, False, into, None, WHOLE)

    def finish(
        self,
        layers: Sequence[nn.Module],
        y: Tensor,
        into: Slot | None = None,
        gradient_into: Slot | None = None,
        tower: Tower = WHOLE,
    ) -> Tensor:
        """As `run`, where `y` has already been through the first block's convolution."""
        if gradient_into is not None and not y.requires_grad:
            share(y)  # behind frozen weights, no Split stays in the graph to keep it alive
        return self._run(layers, y, True, into, gradient_into, tower)

    def _run(
        self,
        layers: Sequence[nn.Module],
        x: Tensor,
        convolved: bool,
        into: Slot | None,
        gradient_into: Slot | None,
        tower: Tower,
    ) -> Tensor:
        steps = _steps(layers)
        while steps:
            if isinstance(steps[0], ConvBlock):
                if not convolved:
                    x = self._convolve_block(steps[0], x, tower)
                convolved = False
            function, arguments = _take_fused(steps, x, tower)
            x = function(x, *arguments, None if steps else into, gradient_into)
            gradient_into = None
        return x

    def _branches(self, module: Branches, x: Tensor) -> Tensor:
        """Each branch runs on a stream of its own, and writes into its slice of the output."""
        branches = module.branches()
        shapes = module.part_shapes(x.shape[1:])
        output = Slices([shape[0] for shape in shapes], shapes[0][1:])
        output.allocate(x)
        numbers = count()
        ends = [fork or path[-1:] for path, fork in branches]
        slots = [[Slot(output, next(numbers)) for _ in layers] for layers in ends]

        # A pool of the input runs first, so that its backward can add in the other gradients of x.
        pooled = {}
        for number, (path, fork) in enumerate(branches):
            if number not in module.merged and isinstance(path[0], Pool):
                into = None if path[1:] or fork else slots[number][0]
                pooled[number], x = self.pool(path[0].passes, x, into)
        started, gradients = self._split_merged(module, x)

        parts = []
        with lanes(x.device, self.side_streams) as lane:
            for number, (path, fork) in enumerate(branches):
                into = None if fork else slots[number][0]
                with lane(number):
                    if number in started:
                        y, gradient_into = started[number]
                        y = self.finish(path, y, into, gradient_into)
                    else:
                        y = pooled.get(number, x)
                        share(y)
                        y = self.run(path[1:] if number in pooled else path, y, into)
                    prongs = zip(fork, slots[number], strict=False)
                    parts += [self.run([layer], y, slot) for layer, slot in prongs] or [y]
        return Join.apply(output, gradients, *parts)

    def _split_merged(
        self, module: Branches, x: Tensor
    ) -> tuple[dict[int, tuple[Tensor, Slot]], Slices | None]:
        """Each branch's part of the wide 1x1 convolution and of its gradient; and that gradient."""
        blocks = module.merged_blocks()
        if not blocks:
            return {}, None
        y = self.convolve(x, lambda: torch.cat([block.conv.weight for block in blocks]))
        gradients = Slices([block.conv.out_channels for block in blocks], y.shape[2:])
        parts = Split.apply(y, gradients)
        started = {
            number: (parts[index], Slot(gradients, index))
            for index, number in enumerate(module.merged)
        }
        return started, gradients if y.requires_grad else None

    def _finish_towers(self, layers: Sequence[Any], y: Tensor, towers: int) -> Tensor:
        """A stream for each tower. cuDNN's grouped convolutions take up to 1.7 times as long."""
        channels, *size = shape_after(layers[1:], y.shape[1:])
        output = Slices([channels // towers] * towers, size)
        output.allocate(y)
        gradients = Slices([y.shape[1] // towers] * towers, y.shape[2:])
        inputs = Split.apply(y, gradients)
        parts = []
        with lanes(y.device, self.side_streams) as lane:
            for number, part in enumerate(inputs):
                slots = Slot(output, number), Slot(gradients, number)
                with lane(number):
                    parts.append(self.finish(layers, part, *slots, Tower(number, towers)))
        return Join.apply(output, gradients if y.requires_grad else None, *parts)

    def _convolve_block(self, block: ConvBlock, x: Tensor, tower: Tower) -> Tensor:
        return self.convolve(x, lambda: tower.part(block.conv.weight), block.stride, block.padding)

    def _convolve_pixels(self, block: ConvBlock, images: RawImages, margin: int) -> Tensor:
        """`margin` rows and columns of zeros lie below the images and to their right."""
        _, height, width, colors = images.pixels.shape
        size = block.output_shape((colors, height + margin, width + margin))[1:]
        folding = Folding(block.windows[0], *size)
        blocks = folded(images, folding, self.dtype)
        return folding.unfolded(self.convolve(blocks, lambda: folding.weight(block.conv.weight)))


def _steps(layers: Sequence[Any]) -> deque[Step]:
    steps: deque[Step] = deque()
    for layer in layers:
        steps.extend(layer.passes if isinstance(layer, Pool) else [layer])
    return steps


def _take_fused(
    steps: deque[Step], x: Tensor, tower: Tower
) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    """Removes as many steps as one function computes. Returns that function, and its settings."""
    step = steps.popleft()
    if isinstance(step, Pooling):
        return _pool_alone, (step,)
    if isinstance(step, ResponseNorm):
        # Its input has been through a ReLU, so the kernel's own changes nothing.
        return _response_norm(step, x.new_zeros(x.shape[1], dtype=torch.float32), steps)
    if step.bn is not None:
        gamma = tower.part(step.bn.weight)
        beta = tower.part(step.bn.bias)
        statistics = _statistics(step.bn, tower)
        return functions.NormReluPool.apply, (gamma, beta, statistics, _take_max_pool(steps))
    assert step.conv.bias is not None
    bias = tower.part(step.conv.bias)
    if steps and isinstance(norm := steps[0], ResponseNorm):
        steps.popleft()
        return _response_norm(norm, bias, steps)
    return functions.NormReluPool.apply, (None, bias, None, _take_max_pool(steps))


def _pool_alone(*arguments: Any) -> Tensor:
    return functions.Pool.apply(*arguments)[0]


def _response_norm(
    norm: ResponseNorm, bias: Tensor, steps: deque[Step]
) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    settings = (bias, float(norm.alpha), float(norm.k), _take_max_pool(steps))
    return functions.ResponseNormPool.apply, settings


def _take_max_pool(steps: deque[Step]) -> Step | None:
    if steps and isinstance(steps[0], Pooling) and steps[0].is_max:
        return steps.popleft()
    return None


def _statistics(bn: nn.BatchNorm2d, tower: Tower) -> Statistics:
    assert bn.running_mean is not None and bn.running_var is not None and bn.momentum is not None
    return Statistics(
        tower.part(bn.running_mean),
        tower.part(bn.running_var),
        bn.num_batches_tracked if tower.number == 0 else None,
        float(bn.eps),
        float(bn.momentum),
    )
