"""Parallel branches whose outputs are concatenated: the body of every Inception module."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainer.models.layers import AveragePool, ConvBlock, Shape, SpatialLayer, shape_after

# Named layers, in order. A last entry that is itself a dict forks: its layers run side by side.
Branch = dict[str, "nn.Module | dict[str, nn.Module]"]


class Branches(SpatialLayer):
    def __init__(self, *branches: Branch) -> None:
        super().__init__()
        self.rewrite = False
        self.paths: list[list[str]] = []
        self.forks: list[list[str]] = []
        for branch in branches:
            path = {name: layer for name, layer in branch.items() if isinstance(layer, nn.Module)}
            fork = next((layer for layer in branch.values() if isinstance(layer, dict)), {})
            for name, layer in (path | fork).items():
                self.add_module(name, layer)
            self.paths.append(list(path))
            self.forks.append(list(fork))
        # For each branch that can join one wide 1x1 convolution, how many layers that stands for.
        depths = {number: self._mergeable_depth(path) for number, path in enumerate(self.paths)}
        self.merged = {number: depth for number, depth in depths.items() if depth}

    def _mergeable_depth(self, path: list[str]) -> int:
        first = getattr(self, path[0])
        # Averaging and a 1x1 convolution commute, and after it there are far fewer channels.
        depth = 2 if isinstance(first, AveragePool) and first.stride == 1 and path[1:] else 1
        block = getattr(self, path[depth - 1])
        return depth if isinstance(block, ConvBlock) and block.is_pointwise else 0

    def branches(self) -> list[tuple[list[SpatialLayer], list[SpatialLayer]]]:
        """Each branch's layers: those of its path, and those of its fork."""
        return [
            ([getattr(self, name) for name in path], [getattr(self, name) for name in fork])
            for path, fork in zip(self.paths, self.forks, strict=True)
        ]

    def merged_blocks(self) -> list[ConvBlock]:
        names = [self.paths[number][depth - 1] for number, depth in self.merged.items()]
        return [getattr(self, name) for name in names]

    def output_shape(self, shape: Shape) -> Shape:
        parts = self.part_shapes(shape)
        return sum(part[0] for part in parts), *parts[0][1:]

    def part_shapes(self, shape: Shape) -> list[Shape]:
        """The shapes that are concatenated."""
        parts = []
        for path, fork in self.branches():
            end = shape_after(path, shape)
            parts += [layer.output_shape(end) for layer in fork] or [end]
        return parts

    def forward(self, x: Tensor) -> Tensor:
        started = self._start_together(x) if self.rewrite and self.merged else {}
        outputs = []
        for number, (path, fork) in enumerate(self.branches()):
            y = started.get(number, x)
            done = self.merged[number] if number in started else 0
            for layer in path[done:]:
                y = layer(y)
            outputs += [layer(y) for layer in fork] or [y]
        return torch.cat(outputs, 1)

    def _start_together(self, x: Tensor) -> dict[int, Tensor]:
        """Sibling 1x1 convolutions as one, which reads the input once and gives it one gradient."""
        blocks = self.merged_blocks()
        parameters = [block.weight_and_bias() for block in blocks]
        weights = [weight for weight, _ in parameters]
        parts = F.conv2d(x, torch.cat(weights)).split([len(weight) for weight in weights], 1)
        started = {}
        for number, block, (_, bias), y in zip(self.merged, blocks, parameters, parts, strict=True):
            if self.merged[number] == 2:
                y = getattr(self, self.paths[number][0])(y)
            if bias is not None:
                y = y + bias.to(y.dtype).view(-1, 1, 1)
            started[number] = block.finish(y.contiguous(memory_format=torch.channels_last))
        return started
