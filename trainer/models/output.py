"""What a network returns: logits, and in training those of its auxiliary heads."""

from typing import Any, NamedTuple

from torch import Tensor


class Output(NamedTuple):
    logits: Tensor
    aux: tuple[Tensor, ...] = ()


def as_output(result: Any) -> Output:
    """From an `Output`, bare logits, or a tuple of the main head's logits and the others'."""
    if isinstance(result, Output):
        return result
    if isinstance(result, Tensor):
        return Output(result)
    logits, *aux = result
    return Output(logits, tuple(head for head in aux if head is not None))
