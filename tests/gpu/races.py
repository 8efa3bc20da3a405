"""Making a race between streams go the wrong way each time, on a card as on the simulator."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# About this many cycles of a card's clock make a millisecond.
CYCLES_PER_MILLISECOND = 2_000_000
# The caching allocator serves larger requests from other blocks.
LARGEST_SMALL_BLOCK = 1 << 20


class Lagging(TorchDispatchMode):
    """Inside, `stream` sleeps before each operator, so all that does not wait for it runs ahead."""

    def __init__(self, stream, milliseconds=1):
        super().__init__()
        self.stream = stream
        self.cycles = milliseconds * CYCLES_PER_MILLISECOND
        self.sleeps = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if not func.is_view and torch.cuda.current_stream() == self.stream:
            torch.cuda._sleep(self.cycles)
            self.sleeps += 1
        return func(*args, **(kwargs or {}))


def overwrite_free_memory():
    """Fills with NaNs the blocks that the current stream is free to use, as any kernel might."""
    stream = torch.cuda.current_stream().cuda_stream
    free_sizes = [
        block["size"]
        for segment in torch.cuda.memory_snapshot()
        for block in segment["blocks"]
        if segment["stream"] == stream and block["state"] == "inactive"
    ]
    held = []
    for size in sorted(free_sizes, reverse=True):
        for start in range(0, size, LARGEST_SMALL_BLOCK):
            piece = min(size - start, LARGEST_SMALL_BLOCK)
            held.append(torch.full((piece,), 0xFF, dtype=torch.uint8, device="cuda"))
