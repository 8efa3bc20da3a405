"""Noticing on the host that a GPU waits for a rank that is gone, as NCCL does outside a graph."""

import time
from collections import deque

import torch

from trainer.parallel.mesh import Mesh
from trainer.system.errors import UserError

LOST_RANK_SECONDS = 600
# The hosts meet this often while a card is busy, and meeting a dead one fails at once.
MEETING_SECONDS = 1
POLL_SECONDS = 1e-4


class Watchdog:
    """All ranks wait for each step together, before any call can that would wait for ever."""

    def __init__(self, device: torch.device, mesh: Mesh) -> None:
        self._mesh = mesh
        self._is_needed = device.type == "cuda" and mesh.size > 1
        self._running: deque[torch.cuda.Event] = deque()

    def stepped(self) -> None:
        if self._is_needed:
            self._running.append(torch.cuda.current_stream().record_event())
            self.wait(leaving=1)  # the GPU keeps a step to work on

    def wait(self, leaving: int = 0) -> None:
        deadline = time.monotonic() + LOST_RANK_SECONDS
        while len(self._running) > leaving:
            if self._mesh.min(_ends_soon(self._running[0])):
                self._running.popleft()
            elif time.monotonic() > deadline:
                raise UserError(
                    f"the GPU has not finished a step in {LOST_RANK_SECONDS // 60} minutes, as "
                    "happens when a rank is lost",
                    "the same command continues from its last save",
                )


def _ends_soon(step: torch.cuda.Event) -> bool:
    deadline = time.monotonic() + MEETING_SECONDS
    while not step.query() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    return step.query()
