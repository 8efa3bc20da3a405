"""The line that each process adds to SIMGPU_LOG. scripts/step_cost.py reads it."""

import json
import math
import os
import sys
from collections import Counter

_last_graph = []  # the name, bytes and flops of each kernel
_eager_launches = Counter()


def note_new_graph():
    _last_graph.clear()


def note_captured(name, tensors, flops):
    _last_graph.append((name, sum(map(_distinct_bytes, tensors)), flops))


def note_eager(name):
    _eager_launches[name] += 1


def _distinct_bytes(tensor):
    """The tensor's size, without the axes that it is only broadcast along."""
    sizes = [size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride]
    return math.prod(sizes) * tensor.element_size()


def write(counts):
    """Appends the runtime's `counts` and the launches, if this process has used a device."""
    path = os.environ.get("SIMGPU_LOG")
    if not path or not counts["peak_mb"]:
        return
    launches = {"eager": dict(_eager_launches.most_common()), "graph": _last_graph}
    with open(path, "a") as file:
        file.write(json.dumps(counts | {"argv": sys.argv} | launches) + "\n")
