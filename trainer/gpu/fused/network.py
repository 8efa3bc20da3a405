"""A network's training pass on the Triton kernels. Importing this module imports Triton."""

from typing import Any

import torch
from torch import Tensor, nn

from trainer.data.transforms.raw_images import RawImages
from trainer.gpu.fused.layers import Kernels
from trainer.gpu.fused.stages import continues
from trainer.models.network import Network
from trainer.models.output import Output


class FusedNetwork(nn.Module):
    """Runs `network`, with its own parameters and buffers, on the kernels in `dtype`.

    Ask `coverage.uncovered` first. The caller sets autocast as usual, and makes the network's
    device the current one. `backward()` leaves every side stream joined.
    """

    def __init__(self, network: Network, dtype: torch.dtype, side_streams: bool) -> None:
        super().__init__()
        self.network = network
        self.kernels = Kernels(dtype, side_streams)

    def forward(self, images: RawImages) -> Tensor | Output:
        x: Any = images
        aux = []
        for layers, head in self.network.stages(continues):
            x = self.kernels.stage(layers, x)
            if head is not None:
                logits, x = self.kernels.head(head, x)
                aux.append(logits)
        return Output(x, tuple(aux)) if aux else x
