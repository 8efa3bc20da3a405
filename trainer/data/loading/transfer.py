"""Slots to the device. On CUDA the copy, and any decoding, run beside the training step."""

import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

from trainer.data.loading.slots import Slot
from trainer.system.environment import world_size

# Memory that the card may still read is held until the process ends.
_STILL_PINNED: list[mmap.mmap] = []


class Transfer:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    @contextmanager
    def making(self, shape: tuple[int, ...]) -> Iterator[Tensor]:
        """A uint8 tensor to fill inside the context. The caller's stream then waits for it."""
        if self.stream is None:
            yield torch.empty(shape, dtype=torch.uint8, device=self.device)
            return
        consumer = torch.cuda.current_stream(self.device)
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            made = torch.empty(shape, dtype=torch.uint8, device=self.device)
            yield made
        consumer.wait_stream(self.stream)
        made.record_stream(consumer)

    def copy(self, slot: Slot, target: Tensor) -> None:
        """Fills `target` from the start of `slot`. Call it inside `making`."""
        source = torch.from_numpy(slot.memory[: target.numel()]).view(target.shape)
        if self.stream is None:
            target.copy_(source)
            return
        if slot.unregister is None:
            self._register(slot, self.stream)
        target.copy_(source, non_blocking=True)
        slot.fences.append(self.stream.record_event().synchronize)

    def _register(self, slot: Slot, stream: torch.cuda.Stream) -> None:
        """Lets the card read the slot itself, so that no batch is first copied to be pinned."""
        runtime = torch.cuda.cudart()
        address = slot.memory.ctypes.data
        registered = int(runtime.cudaHostRegister(address, slot.region.size, 0)) == 0
        if not registered:
            # Some systems limit pinned memory; the driver then stages the copy itself. PyTorch
            # would report the refusal after the next kernel, whoever launched it.
            with suppress(RuntimeError):
                torch.ones(1, device=self.device)

        def unregister() -> None:
            # This waits for all of the card's work, which never ends once a rank is lost.
            if sys.exception() and world_size() > 1:
                _STILL_PINNED.append(slot.mapping)
                return
            with suppress(RuntimeError):  # after a fault on the card, which is reported already
                stream.synchronize()
                if registered:
                    runtime.cudaHostUnregister(address)

        slot.unregister = unregister
