"""A training step captured as one CUDA graph, which the host starts with a single call."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from trainer.training.step import StepInputs

# cuDNN, Triton and the allocator settle in these steps.
WARM_UP_STEPS = 2
# DDP times its first ten steps with events, which a graph cannot hold.
DDP_WARM_UP_STEPS = 11 + WARM_UP_STEPS


class GraphedStep:
    """For inputs of one shape. Building it runs real steps, so put the state back afterwards."""

    def __init__(
        self,
        step: Callable[[StepInputs], Tensor],
        example: StepInputs,
        stream: torch.cuda.Stream,
        warm_up_steps: int,
    ) -> None:
        self._inputs = StepInputs(*(tensor.clone() for tensor in example))
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(warm_up_steps):
                step(self._inputs)
        torch.cuda.current_stream().wait_stream(stream)
        self._graph = torch.cuda.CUDAGraph()
        pool = torch.cuda.graph_pool_handle()
        try:
            # Other threads, such as NCCL's watchdog, go on using CUDA during the capture. The
            # outer context gets the caller's stream back when a capture fails.
            with (
                torch.cuda.stream(stream),
                torch.cuda.graph(self._graph, pool, stream, capture_error_mode="thread_local"),
            ):
                self._result = step(self._inputs)
        except Exception as error:
            _abandon_capture(stream.device.index, pool)
            # Ending a broken capture raises an error of its own, which hides the cause.
            raise (error.__context__ or error) from None

    def __call__(self, inputs: StepInputs) -> Tensor:
        for captured, tensor in zip(self._inputs, inputs, strict=True):
            captured.copy_(tensor)
        self._graph.replay()
        return self._result.clone()


def _abandon_capture(device: int, pool: Any) -> None:
    """torch leaves its generator and allocator capturing, so that no later step could run."""
    generator = torch.cuda.default_generators[device]
    generator.graphsafe_set_state(generator.clone_state())
    with suppress(RuntimeError):  # the capture may have ended in good order
        torch._C._cuda_endAllocateToPool(device, pool)
