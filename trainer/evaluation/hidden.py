"""Reading a network's last hidden layer while it runs."""

import threading
from collections.abc import Generator, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from trainer.evaluation.classifier import Results


def with_features(
    results: Iterator[Results], model: nn.Module, head: nn.Module
) -> Generator[tuple[Results, Tensor], None, None]:
    """Each batch of one-view `results`, with what `head` was given: float32 [images, width]."""
    caught: list[Tensor] = []
    passes: list[Tensor] = []
    thread = threading.get_ident()

    def catch(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        if threading.get_ident() == thread:  # other threads may be running the same network
            # A head that is called more than once gives the logits on its last call.
            caught[:] = [_pooled(inputs[0].float(), layer)]

    def end_pass(*_: Any) -> None:
        if threading.get_ident() == thread:
            passes.append(caught.pop())

    with head.register_forward_pre_hook(catch), model.register_forward_hook(end_pass):
        for result in results:
            yield result, torch.cat(passes).cpu()
            passes.clear()


def _pooled(hidden: Tensor, head: nn.Module) -> Tensor:
    """A head may get a grid or a row of tokens, and pool its outputs afterwards."""
    if isinstance(head, nn.Linear):
        hidden = hidden.movedim(-1, 1)
    return torch.mean(hidden.reshape(*hidden.shape[:2], -1), 2)
