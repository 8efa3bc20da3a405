"""Random kernels draw from the CUDA generator's seed and offset, inside a graph as outside one."""

from dataclasses import dataclass

import torch

from . import device, log

# CUDA's generator accepts only offsets that are multiples of 4.
_OFFSET_PER_DRAW = 4


@dataclass
class _Draws:
    """A graph's random kernels, and where the generator stood for the replay that is running."""

    count: int = 0
    seed: int = 0
    offset: int = 0


_being_captured = _Draws()


def reserve(generator, index):
    """Reserves one draw. Returns a function that makes its CPU generator when the kernel runs."""
    if device.is_capturing(index):
        draws = _being_captured
        ahead = draws.count * _OFFSET_PER_DRAW
        draws.count += 1
        return lambda: _cpu_generator(draws.seed, draws.offset + ahead)
    seed, offset = _advance(generator or torch.cuda.default_generators[index], 1)
    return lambda: _cpu_generator(seed, offset)


def _advance(generator, draws):
    """Returns the generator's seed, and its offset before those draws."""
    offset = generator.get_offset()
    generator.set_offset(offset + draws * _OFFSET_PER_DRAW)
    return generator.initial_seed(), offset


def _cpu_generator(seed, offset):
    return torch.Generator().manual_seed(hash((seed, offset)) % 2**63)


def patch_graphs():
    """Makes each graph count its draws, and each replay take that many from the generator."""
    native_begin = torch.cuda.CUDAGraph.capture_begin
    native_replay = torch.cuda.CUDAGraph.replay

    def capture_begin(graph, *args, **kwargs):
        global _being_captured
        graph._simulated_draws = _being_captured = _Draws()
        log.note_new_graph()
        native_begin(graph, *args, **kwargs)

    def replay(graph):
        draws = graph._simulated_draws
        index = torch.cuda.current_device()
        seed, offset = _advance(torch.cuda.default_generators[index], draws.count)

        def set_start():
            draws.seed = seed
            draws.offset = offset

        # This goes on the stream, since an earlier replay may not have run yet.
        device.launch("seed of a replay", set_start, index)
        native_replay(graph)

    torch.cuda.CUDAGraph.capture_begin = capture_begin
    torch.cuda.CUDAGraph.replay = replay
