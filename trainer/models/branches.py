"""Parallel branches whose outputs are concatenated: the body of every Inception module."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainer.models.layers import AveragePool, ConvBlock

# Named layers, in order. A last entry that is itself a dict forks: its layers run side by side.
Branch = dict[str, "nn.Module | dict[str, nn.Module]"]


class Branches(nn.Module):
    def __init__(self, *branches: Branch) -> None:
        super().__init__()
        self.rewrite = False
        self.paths: list[list[str]] = []
        self.forks: list[list[str]] = []
        for branch in branches:
            path = {name: layer for name, layer in branch.items() if isinstance(layer, nn.Module)}
            fork = next((each for each in branch.values() if isinstance(each, dict)), {})
            for name, layer in (path | fork).items():
                self.add_module(name, layer)
            self.paths.append(list(path))
            self.forks.append(list(fork))
        # For each branch that can join one wide 1x1 convolution, how many layers that stands for.
        self.merged = {
            number: depth for number, path in enumerate(self.paths) if (depth := self._depth(path))
        }

    def _depth(self, path: list[str]) -> int:
        first = getattr(self, path[0])
        # Averaging and a 1x1 convolution commute, and after it there are far fewer channels.
        depth = 2 if isinstance(first, AveragePool) and first.stride == 1 and path[1:] else 1
        block = getattr(self, path[depth - 1])
        return depth if isinstance(block, ConvBlock) and block.is_pointwise else 0

    def forward(self, x: Tensor) -> Tensor:
        started = self._start_together(x) if self.rewrite and self.merged else {}
        outputs = []
        for number, (path, fork) in enumerate(zip(self.paths, self.forks, strict=True)):
            y, done = (started[number], self.merged[number]) if number in started else (x, 0)
            for name in path[done:]:
                y = getattr(self, name)(y)
            outputs += [getattr(self, name)(y) for name in fork] or [y]
        return torch.cat(outputs, 1)

    def _start_together(self, x: Tensor) -> dict[int, Tensor]:
        """Sibling 1x1 convolutions as one, which reads the input once and gives it one gradient."""
        blocks = [getattr(self, self.paths[n][depth - 1]) for n, depth in self.merged.items()]
        kernels = [block.kernel() for block in blocks]
        weights = [weight for weight, _ in kernels]
        parts = F.conv2d(x, torch.cat(weights)).split([len(each) for each in weights], 1)
        started = {}
        for number, block, (_, bias), y in zip(self.merged, blocks, kernels, parts, strict=True):
            if self.merged[number] == 2:
                y = getattr(self, self.paths[number][0])(y)
            if bias is not None:
                y = y + bias.to(y.dtype).view(-1, 1, 1)
            started[number] = block.finish(y.contiguous(memory_format=torch.channels_last))
        return started
