"""Finding out whether some work fits the card, by trying it."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from trainer.system.errors import is_out_of_memory

# The rest of a card is left for CUDA's context, for NCCL and for a desktop.
USABLE_SHARE = 0.9
# The contexts of a run and of its check take about 1 GB. More than this is someone else's.
_OWN_OVERHEAD = 1.5e9

Result = TypeVar("Result")


@contextmanager
def limited_to(share: float, device: torch.device) -> Iterator[None]:
    """Inside this, PyTorch runs out of memory at that share of the card."""
    before = torch.cuda.get_per_process_memory_fraction(device)
    torch.cuda.set_per_process_memory_fraction(min(share, before), device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before, device)


def if_it_fits(work: Callable[[], Result]) -> Result | None:
    """What `work` returns, or None if it runs out of memory. Its memory is freed either way."""
    result = None
    try:
        result = work()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    release_memory()
    return result


def release_memory() -> None:
    """Frees graphs and tensors that are no longer used, and gives their memory to the card."""
    gc.collect()
    torch.cuda.empty_cache()


def held_by_others(device: torch.device) -> int:
    """The bytes that other programs, or a Python caller, hold of the card. 0 if they are few."""
    release_memory()
    free, total = torch.cuda.mem_get_info(device)
    is_much = total - free > max(_OWN_OVERHEAD, (1 - USABLE_SHARE) * total)
    return total - free if is_much else 0
