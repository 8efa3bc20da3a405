"""A training step captured as one CUDA graph, which the host starts with a single call."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

# cuDNN, Triton and the allocator settle in these steps.
WARM_UP_STEPS = 2
# DDP times its first steps with events, which a graph cannot hold.
DDP_TIMED_STEPS = 11

Inputs = TypeVar("Inputs", bound=tuple[Tensor, ...])


class GraphedStep(Generic[Inputs]):
    """A graph for each shape of the first input. Building them runs real steps.

    The graphs never run at once, so they share one pool of memory. Give the largest example first.
    The examples become the graphs' own inputs.
    """

    def __init__(
        self,
        step: Callable[[Inputs], Tensor],
        examples: Sequence[Inputs],
        stream: torch.cuda.Stream,
        is_ddp: bool,
    ) -> None:
        # All come before any capture, because a graph's memory is closed to other code.
        warm_ups = [example for example in examples for _ in range(WARM_UP_STEPS)]
        if is_ddp:
            warm_ups += [examples[-1]] * DDP_TIMED_STEPS
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for example in warm_ups:
                step(example)
        torch.cuda.current_stream().wait_stream(stream)
        pool = torch.cuda.graph_pool_handle()
        self._graphs = {
            example[0].shape: (example, *_capture(step, example, stream, pool))
            for example in examples
        }

    def __call__(self, inputs: Inputs) -> Tensor:
        own_inputs, graph, result = self._graphs[inputs[0].shape]
        for captured, tensor in zip(own_inputs, inputs, strict=True):
            captured.copy_(tensor)
        graph.replay()
        return result.clone()


def _capture(
    step: Callable[[Inputs], Tensor], inputs: Inputs, stream: torch.cuda.Stream, pool: Any
) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    graph = torch.cuda.CUDAGraph()
    try:
        # Other threads, such as NCCL's watchdog, go on using CUDA during the capture. The outer
        # context gets the caller's stream back when a capture fails.
        with (
            torch.cuda.stream(stream),
            torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"),
        ):
            return graph, step(inputs)
    except Exception as error:
        _abandon(graph, stream.device.index, pool)
        # Ending a broken capture raises an error of its own, which hides the cause.
        raise (error.__context__ or error) from None


def _abandon(graph: torch.cuda.CUDAGraph, device: int, pool: Any) -> None:
    """Undoes a broken capture, which leaves torch's generator and allocator capturing."""
    with suppress(RuntimeError):
        graph.pool()  # only a capture that ended in good order has one
        return
    generator = torch.cuda.default_generators[device]
    generator.graphsafe_set_state(generator.clone_state())
    with suppress(RuntimeError):  # from 2.12 on, torch has done this
        torch._C._cuda_endAllocateToPool(device, pool)
    # Later versions free the pool themselves, and so do AMD's builds (pytorch#190348).
    if torch.__version__ < "2.14" and not torch.version.hip:
        torch._C._cuda_releasePool(device, pool)
