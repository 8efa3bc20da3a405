"""The thread that plays the card, and launching work onto its streams."""

import atexit
import ctypes
import itertools
import json
import os
import sys
import threading
import traceback
from collections import Counter
from functools import cache

import torch

DRY = os.environ.get("SIMGPU_DRY", "0") not in ("", "0")
_runtime = ctypes.CDLL("libcuda.so.1")
_runtime.sim_launch.argtypes = ctypes.c_void_p, ctypes.c_char_p
_runtime.sim_next.restype = _runtime.sim_close.restype = ctypes.c_char_p
_tasks, _numbers, _busy = {}, itertools.count(), threading.Lock()
captured = []  # (name, bytes, flops) of each kernel in the last graph
_eager = Counter()


def on_host(tensor):
    """The same memory as a CPU tensor. It keeps nothing alive, as a kernel's pointer does not."""
    storage = tensor.untyped_storage()
    same = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), torch.device("cpu"), storage.nbytes()
    )
    view = torch.empty(0, dtype=tensor.dtype, device="cpu")
    view.set_(same, tensor.storage_offset(), tensor.shape, tensor.stride())
    view = view.conj() if tensor.is_conj() else view
    return view._neg_view() if tensor.is_neg() else view


def is_capturing(index):
    with torch.cuda.device(index):
        return torch.cuda.is_current_stream_capturing()


def launch(name, work, index, tensors=(), flops=0):
    """Puts `work` on the current stream of that device."""
    number, keep = next(_numbers), is_capturing(index)
    _tasks[number] = name, work, keep
    if keep:
        captured.append((name, sum(_bytes_in(tensor) for tensor in tensors), flops))
    else:
        _eager[name] += 1
    if error := _runtime.sim_launch(torch._C._cuda_getCurrentRawStream(index), b"%d" % number):
        raise torch.cuda.CudaError(error)


def _bytes_in(tensor):
    sizes = [size for size, stride in zip(tensor.shape, tensor.stride()) if stride]
    return torch.Size(sizes).numel() * tensor.element_size()


def _serve():
    from . import collectives

    torch.set_grad_enabled(False)
    while True:
        name = text = _runtime.sim_next().decode()
        with _busy:
            try:
                if text.isdigit():
                    name, work, keep = _tasks[int(text)]
                    if not keep:
                        del _tasks[int(text)]
                    work()
                    outcome = 1
                else:
                    outcome = int(collectives.advance(text))
            except Exception:
                print(f"simgpu: {name} failed on the device", file=sys.stderr)
                traceback.print_exc()
                outcome = -1
            _runtime.sim_done(outcome)


@cache
def start():
    threading.Thread(target=_serve, name="simulated GPU", daemon=True).start()


@atexit.register
def _close():
    report = json.loads(_runtime.sim_close())
    _busy.acquire()
    if report["peak_mb"] and (log := os.environ.get("SIMGPU_LOG")):
        report |= {"argv": sys.argv, "eager": dict(_eager.most_common()), "graph": captured}
        with open(log, "a") as file:
            file.write(json.dumps(report) + "\n")
