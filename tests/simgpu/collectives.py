"""NCCL's exchanges, through files. One that lacks a rank waits for ever, as on a card."""

import ctypes
import os
from collections import Counter
from pathlib import Path

import torch

from .device import DRY

_TYPES = "int8 uint8 int32 uint32 int64 uint64 float16 float32 float64 bfloat16".split()
_REDUCTIONS = torch.sum, torch.prod, torch.amax, torch.amin, torch.mean
_finished, _posted = Counter(), set()


def advance(text):
    """Whether the exchange has finished."""
    kind, name, *numbers = text.split()
    size, rank, source, target, count, dtype, operation, peer = map(int, numbers)
    dtype = getattr(torch, _TYPES[dtype])
    is_skipped = DRY and dtype.is_floating_point
    folder = Path(os.environ["SIMGPU_EXCHANGES"], name)
    folder.mkdir(exist_ok=True)
    readers = [peer] if kind == "send" else [] if kind == "receive" else range(size)
    writers = [peer] if kind == "receive" else [] if kind == "send" else range(size)
    channel = f"{kind}{peer}" if kind in ("send", "receive") else "all"
    turn = f"{'all' if channel == 'all' else 'pair'}{_finished[name, channel]}"
    what = f"{kind if channel == 'all' else 'pair'} of {count} {dtype}\n".encode()
    if (name, channel) not in _posted:
        _posted.add((name, channel))
        length = count * dtype.itemsize * (size if kind == "reduce_scatter" else 1)
        data = b"" if is_skipped or not source else ctypes.string_at(source, length)
        for reader in readers:
            (folder / f"{rank}.part").write_bytes(what + data)
            os.replace(folder / f"{rank}.part", folder / f"{turn}-{rank}-{reader}")
    files = [folder / f"{turn}-{writer}-{rank}" for writer in writers]
    if not all(file.exists() for file in files):
        return False
    parts = []
    for file in files:
        theirs, _, data = file.read_bytes().partition(b"\n")
        file.unlink()
        if theirs + b"\n" != what:
            raise RuntimeError(f"this rank started {what}, and another {theirs}")
        parts.append(data)
    _posted.remove((name, channel))
    _finished[name, channel] += 1
    if parts and count and not is_skipped and (kind != "reduce" or rank == peer):
        result = _combined(kind, parts, dtype, operation, peer, rank)
        ctypes.memmove(target, result, len(result))
    return True


def _combined(kind, parts, dtype, operation, root, rank):
    if "reduce" not in kind:
        return parts[root] if kind == "broadcast" else b"".join(parts)
    values = torch.stack([torch.frombuffer(bytearray(part), dtype=dtype) for part in parts])
    result = _REDUCTIONS[operation](values, 0).to(dtype)
    result = result.chunk(len(parts))[rank] if kind == "reduce_scatter" else result
    return result.view(torch.uint8).numpy().tobytes()
