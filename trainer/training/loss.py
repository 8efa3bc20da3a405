"""Cross-entropy on every head."""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.config.optimization import LossConfig
from trainer.data.loading.feed import IGNORED
from trainer.models.output import Output


def summed_losses(output: Output, labels: Tensor, config: LossConfig) -> Tensor:
    """[total, main head, each auxiliary head], summed over the images."""
    heads = [
        F.cross_entropy(
            logits.to(torch.promote_types(logits.dtype, torch.float32)),
            labels,
            ignore_index=IGNORED,
            reduction="sum",
            label_smoothing=config.label_smoothing,
        )
        for logits in (output.logits, *output.aux)
    ]
    return torch.stack([heads[0] + config.aux_weight * sum(heads[1:]), *heads])
