"""NCCL's exchanges, through files. One that lacks a rank waits for ever, as on a card."""

import ctypes
import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import torch

from .dry import IS_DRY

# Both are in the order of NCCL's own numbers.
_TYPES = (
    torch.int8,
    torch.uint8,
    torch.int32,
    torch.uint32,
    torch.int64,
    torch.uint64,
    torch.float16,
    torch.float32,
    torch.float64,
    torch.bfloat16,
)
_REDUCTIONS = torch.sum, torch.prod, torch.amax, torch.amin, torch.mean

_finished = Counter()  # how many exchanges each channel has had
_posted = set()  # the channels whose present exchange has this rank's part


class Exchange(NamedTuple):
    """One call to NCCL, as runtime/nccl.cpp writes it."""

    kind: str
    communicator: str
    ranks: int
    rank: int
    source: int
    target: int
    elements: int
    type_number: int
    reduction: int
    peer: int  # or the root

    @property
    def dtype(self):
        return _TYPES[self.type_number]

    @property
    def is_pairwise(self):
        return self.kind in ("send", "receive")

    @property
    def has_values(self):
        return not (IS_DRY and self.dtype.is_floating_point)

    @property
    def channel(self):
        """The exchanges of a channel are matched with the other ranks' in turn."""
        if self.is_pairwise:
            return self.communicator, self.kind, self.peer
        return (self.communicator,)

    @property
    def readers(self):
        return {"send": [self.peer], "receive": []}.get(self.kind, range(self.ranks))

    @property
    def writers(self):
        return {"send": [], "receive": [self.peer]}.get(self.kind, range(self.ranks))

    @property
    def header(self):
        """What every rank must agree on."""
        kind = "pair" if self.is_pairwise else self.kind
        return f"{kind} of {self.elements} {self.dtype}".encode()

    def file(self, writer, reader):
        group = "pair" if self.is_pairwise else "all"
        name = f"{self.communicator}-{group}{_finished[self.channel]}-{writer}-{reader}"
        return Path(os.environ["SIMGPU_EXCHANGES"], name)


def advance(text):
    """Takes the exchange as far as it can go, and returns whether it has finished."""
    kind, communicator, *numbers = text.split()
    exchange = Exchange(kind, communicator, *map(int, numbers))
    if exchange.channel not in _posted:
        _post(exchange)
        _posted.add(exchange.channel)
    files = [exchange.file(writer, exchange.rank) for writer in exchange.writers]
    if not all(file.exists() for file in files):
        return False
    parts = [_take(file, exchange.header) for file in files]
    _posted.remove(exchange.channel)
    _finished[exchange.channel] += 1
    gets_result = exchange.rank == exchange.peer if kind == "reduce" else kind != "send"
    if gets_result and exchange.elements and exchange.has_values:
        result = _combine(exchange, parts)
        ctypes.memmove(exchange.target, result, len(result))
    return True


def _post(exchange):
    """Leaves this rank's part for each of its readers."""
    data = b""
    if exchange.has_values and exchange.source:
        shares = exchange.ranks if exchange.kind == "reduce_scatter" else 1
        length = shares * exchange.elements * exchange.dtype.itemsize
        data = ctypes.string_at(exchange.source, length)
    for reader in exchange.readers:
        file = exchange.file(exchange.rank, reader)
        unfinished = file.with_suffix(".part")
        unfinished.write_bytes(exchange.header + b"\n" + data)
        unfinished.replace(file)


def _take(file, own_header):
    header, _, data = file.read_bytes().partition(b"\n")
    file.unlink()
    if header != own_header:
        raise RuntimeError(f"this rank started {own_header}, and another {header}")
    return data


def _combine(exchange, parts):
    """Returns this rank's result, from the bytes of each writer."""
    if exchange.kind == "broadcast":
        return parts[exchange.peer]
    if exchange.kind in ("all_gather", "receive"):
        return b"".join(parts)
    values = [torch.frombuffer(bytearray(part), dtype=exchange.dtype) for part in parts]
    result = _REDUCTIONS[exchange.reduction](torch.stack(values), 0).to(exchange.dtype)
    if exchange.kind == "reduce_scatter":
        result = result.chunk(exchange.ranks)[exchange.rank]
    return result.view(torch.uint8).numpy().tobytes()
