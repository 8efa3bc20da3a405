"""What each process of a simulated run did, and where an H100's time would go in its last graph.

The log is the file that SIMGPU_LOG named. tests/simgpu/README.md gives the method and its limits.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

# What an H100 sustains.
BYTES_PER_SECOND = 2.6e12
FLOPS_PER_SECOND = 4.5e14
SECONDS_PER_KERNEL = 2e-6
# These read one row of their largest argument, so they are charged only for their launch.
LAUNCH_ONLY = {"triton finish_moments"}
EAGER_KINDS_SHOWN = 8
GRAPH_KINDS_SHOWN = 16


@dataclass(order=True)
class Cost:
    seconds: float = 0
    kernels: int = 0
    moved_bytes: int = 0

    def add_kernel(self, moved_bytes: int, flops: int) -> None:
        working = max(moved_bytes / BYTES_PER_SECOND, flops / FLOPS_PER_SECOND)
        self.seconds += SECONDS_PER_KERNEL + working
        self.kernels += 1
        self.moved_bytes += moved_bytes


def costs_of(graph: list[tuple[str, int, int]]) -> dict[str, Cost]:
    """The cost of each kind of kernel, and of "all"."""
    costs: dict[str, Cost] = defaultdict(Cost)
    for name, moved_bytes, flops in graph:
        for kind in (name, "all"):
            costs[kind].add_kernel(0 if name in LAUNCH_ONLY else moved_bytes, flops)
    return costs


def report(process: dict[str, Any]) -> None:
    print(" ".join(process["argv"][1:])[:200])
    counts = {key: value for key, value in process.items() if key not in ("argv", "eager", "graph")}
    print(f"  {counts}")
    commonest = islice(process["eager"].items(), EAGER_KINDS_SHOWN)
    print("  outside graphs:", ", ".join(f"{count} {name}" for name, count in commonest))
    dearest = sorted(costs_of(process["graph"]).items(), key=lambda item: item[1], reverse=True)
    for name, cost in dearest[:GRAPH_KINDS_SHOWN]:
        milliseconds = 1e3 * cost.seconds
        megabytes = cost.moved_bytes / 1e6
        print(f"  {milliseconds:7.2f} ms {cost.kernels:5} kernels {megabytes:8.0f} MB  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    for line in parser.parse_args().log.read_text().splitlines():
        report(json.loads(line))


if __name__ == "__main__":
    main()
