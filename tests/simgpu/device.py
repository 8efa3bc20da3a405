"""The thread that plays the card, and launching work onto its streams."""

import atexit
import ctypes
import itertools
import json
import sys
import threading
import traceback
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import torch

from . import collectives, log

_runtime = ctypes.CDLL("libcuda.so.1")
_runtime.sim_launch.argtypes = ctypes.c_void_p, ctypes.c_char_p
_runtime.sim_next.restype = ctypes.c_char_p
_runtime.sim_close.restype = ctypes.c_char_p


class _Outcome(IntEnum):
    """As in runtime/scheduler.cpp."""

    FAILED = -1
    WAITING_FOR_A_RANK = 0
    FINISHED = 1


class _Kernel(NamedTuple):
    name: str
    work: Callable[[], object]
    is_captured: bool


_kernels: dict[int, _Kernel] = {}
_kernel_numbers = itertools.count()
_working = threading.Lock()


def on_host(tensor):
    """The same memory as a CPU tensor. It keeps nothing alive, as a kernel's pointer does not."""
    storage = tensor.untyped_storage()
    same = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), torch.device("cpu"), storage.nbytes()
    )
    view = torch.empty(0, dtype=tensor.dtype, device="cpu")
    view.set_(same, tensor.storage_offset(), tensor.shape, tensor.stride())
    if tensor.is_conj():
        view = view.conj()
    return view._neg_view() if tensor.is_neg() else view


def is_capturing(index):
    """Whether the current stream of that device is being captured."""
    with torch.cuda.device(index):
        return torch.cuda.is_current_stream_capturing()


def launch(name, work, index, tensors=(), flops=0):
    """Puts `work` on the current stream of that device. `tensors` and `flops` are for the log."""
    number = next(_kernel_numbers)
    is_captured = is_capturing(index)
    _kernels[number] = _Kernel(name, work, is_captured)
    if is_captured:
        log.note_captured(name, tensors, flops)
    else:
        log.note_eager(name)
    stream = torch._C._cuda_getCurrentRawStream(index)
    torch.cuda.check_error(_runtime.sim_launch(stream, b"%d" % number))


def sleep(cycles):
    """`torch.cuda._sleep`. A simulated card has no clock, so the stream lags as far as it may."""
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    torch.cuda.check_error(_runtime.sim_sleep(stream))


@cache
def start():
    threading.Thread(target=_serve, name="simulated GPU", daemon=True).start()


def _serve():
    torch.set_grad_enabled(False)
    while True:
        task = _runtime.sim_next().decode()
        with _working:
            _runtime.sim_done(_run(task))


def _run(task):
    """A task is a kernel's number, or the text of an exchange between ranks."""
    name = task
    try:
        if not task.isdigit():
            return _Outcome.FINISHED if collectives.advance(task) else _Outcome.WAITING_FOR_A_RANK
        name, work, is_captured = _kernels[int(task)]
        if not is_captured:
            del _kernels[int(task)]
        work()
        return _Outcome.FINISHED
    except Exception:
        print(f"simgpu: {name} failed on the device", file=sys.stderr)
        traceback.print_exc()
        return _Outcome.FAILED


@atexit.register
def _close():
    counts = json.loads(_runtime.sim_close())
    # The lock is never released, so no kernel runs while Python takes itself apart.
    _working.acquire()
    log.write(counts)
