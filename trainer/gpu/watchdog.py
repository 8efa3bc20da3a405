"""Noticing on the host that a GPU waits for a rank that is gone, as NCCL does outside a graph."""

import time
from collections import deque

import torch

from trainer.system.errors import UserError

LOST_RANK_SECONDS = 600
POLL_SECONDS = 1e-4


class Watchdog:
    """It waits for each step before any call can that would wait for ever."""

    def __init__(self, device: torch.device, ranks: int) -> None:
        self._is_needed = device.type == "cuda" and ranks > 1
        self._running: deque[torch.cuda.Event] = deque()

    def stepped(self) -> None:
        if self._is_needed:
            self._running.append(torch.cuda.current_stream().record_event())
            self.wait(leaving=1)  # the GPU keeps a step to work on

    def wait(self, leaving: int = 0) -> None:
        deadline = time.monotonic() + LOST_RANK_SECONDS
        while len(self._running) > leaving:
            if self._running[0].query():
                self._running.popleft()
            elif time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
            else:
                raise UserError(
                    f"the GPU has not finished a step in {LOST_RANK_SECONDS // 60} minutes, as "
                    "happens when a rank is lost; the same command continues from its last save"
                )
