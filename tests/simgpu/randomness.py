"""Random kernels draw from the CUDA generator's seed and offset, inside a graph as outside one."""

import torch

from . import device

_STRIDE = 4
_capture = None  # [draws in the graph, the seed and offset of the replay that is running]


def reserve(generator, index):
    """Returns what makes the kernel's CPU generator when it runs."""
    if device.is_capturing(index):
        state, ahead = _capture, _capture[0] * _STRIDE
        state[0] += 1
        return lambda: _seeded(state[1][0], state[1][1] + ahead)
    start = _advance(generator or torch.cuda.default_generators[index], 1)
    return lambda: _seeded(*start)


def _advance(generator, draws):
    offset = generator.get_offset()
    generator.set_offset(offset + draws * _STRIDE)
    return generator.initial_seed(), offset


def _seeded(seed, offset):
    return torch.Generator().manual_seed(hash((seed, offset)) % 2**63)


def _capture_begin(graph, *args, **kwargs):
    global _capture
    graph._simulated = _capture = [0, None]
    device.captured.clear()
    _begin(graph, *args, **kwargs)


def _replay(graph):
    state, index = graph._simulated, torch.cuda.current_device()
    start = _advance(torch.cuda.default_generators[index], state[0])
    device.launch("seed of a replay", lambda: state.__setitem__(1, start), index)
    _run(graph)


_begin, torch.cuda.CUDAGraph.capture_begin = torch.cuda.CUDAGraph.capture_begin, _capture_begin
_run, torch.cuda.CUDAGraph.replay = torch.cuda.CUDAGraph.replay, _replay
