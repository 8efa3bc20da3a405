"""Parallel branches whose outputs are concatenated: the body of every Inception module."""

from itertools import count
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainer.models.layers import AveragePool, ConvBlock, Pool, Shape, SpatialLayer, shape_after
from trainer.ops.slices import Join, Slices, Slot, Split
from trainer.ops.streams import lanes, share

if TYPE_CHECKING:
    from trainer.models.kernels import Kernels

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
        parts = self._part_shapes(shape)
        return sum(part[0] for part in parts), *parts[0][1:]

    def _part_shapes(self, shape: Shape) -> list[Shape]:
        parts = []
        for path, fork in self.branches():
            end = shape_after(path, shape)
            parts += [layer.output_shape(end) for layer in fork] or [end]
        return parts

    def forward(self, x: Tensor, kernels: "Kernels | None" = None) -> Tensor:
        # torch.fx passes a proxy for every argument, but only ever traces without rewrites.
        if self.rewrite and kernels is not None:
            return self._forward_in_lanes(x, kernels)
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

    def _forward_in_lanes(self, x: Tensor, kernels: "Kernels") -> Tensor:
        """Each branch runs on a stream of its own, and writes into its slice of the output."""
        branches = self.branches()
        shapes = self._part_shapes(x.shape[1:])
        output = Slices([shape[0] for shape in shapes], shapes[0][1:])
        output.allocate(x)
        numbers = count()
        ends = [fork or path[-1:] for path, fork in branches]
        slots = [[Slot(output, next(numbers)) for _ in layers] for layers in ends]

        # A pool of the input runs first, so that its backward can add in the other gradients of x.
        pooled = {}
        for number, (path, fork) in enumerate(branches):
            if number not in self.merged and isinstance(path[0], Pool):
                into = None if path[1:] or fork else slots[number][0]
                pooled[number], x = kernels.pool(path[0].passes, x, into)
        started, gradients = self._split_merged(x, kernels)

        parts = []
        with lanes(x.device, kernels.side_streams) as lane:
            for number, (path, fork) in enumerate(branches):
                into = None if fork else slots[number][0]
                with lane(number):
                    if number in started:
                        y, gradient_into = started[number]
                        y = kernels.finish(path, y, into, gradient_into)
                    else:
                        y = pooled.get(number, x)
                        share(y)
                        y = kernels.run(path[1:] if number in pooled else path, y, into)
                    prongs = zip(fork, slots[number], strict=False)
                    parts += [kernels.run([layer], y, slot) for layer, slot in prongs] or [y]
        return Join.apply(output, gradients, *parts)

    def _split_merged(
        self, x: Tensor, kernels: "Kernels"
    ) -> tuple[dict[int, tuple[Tensor, Slot]], Slices | None]:
        """Each branch's part of the wide 1x1 convolution and of its gradient; and that gradient."""
        blocks = self.merged_blocks()
        if not blocks:
            return {}, None
        y = kernels.convolve(x, lambda: torch.cat([block.conv.weight for block in blocks]))
        gradients = Slices([block.conv.out_channels for block in blocks], y.shape[2:])
        parts = Split.apply(y, gradients)
        started = {
            number: (parts[index], Slot(gradients, index))
            for index, number in enumerate(self.merged)
        }
        return started, gradients if y.requires_grad else None
