"""The ways to compute a step, and which of them a run's settings ask for."""

from collections.abc import Callable
from typing import NamedTuple

from trainer.config.commands.train import TrainConfig
from trainer.system.console import say

# The images of 224 pixels that one GPU must train on, for each crop size, to repay the minutes of
# compiling, and the seconds of cuDNN's search.
COMPILE_FROM_IMAGES = 5_000_000
SEARCH_FROM_IMAGES = 3_000_000


class Execution(NamedTuple):
    kernels: bool = False
    compiled: bool = False
    graph: bool = False
    # Whether the kernels' branches run side by side in the graph, which takes more memory.
    side_streams: bool = False

    def describe(self) -> str:
        layers = "PyTorch's layers, compiled" if self.compiled else "PyTorch's layers"
        layers = "fused kernels" if self.kernels else layers
        return f"{layers} in one CUDA graph" if self.graph else layers


PLAIN = Execution()


def candidates(
    config: TrainConfig, precision: str, work: float, obstacle: Callable[[str], str | None]
) -> list[Execution]:
    """The executions to try, fastest first and ending with the plain one.

    `work` is counted as COMPILE_FROM_IMAGES is. `obstacle` says why the setting of that name
    cannot be true in this run.
    """

    def allowed(key: str, by_default: bool) -> bool:
        value = getattr(config, key)
        if value is False or (value is not True and not by_default):
            return False
        reason = obstacle(key)
        if reason and value is True:
            say(f"{key}=true has no effect here: {reason}")
        return not reason

    graph = allowed("cuda_graph", True)
    kernels = allowed("fused", graph and precision == "bf16" and config.compile is not True)
    # Outside a graph the host cannot keep up with a compiled Inception, which is then slower.
    compiled = allowed("compile", graph and work >= COMPILE_FROM_IMAGES)
    wanted = [
        (kernels, Execution(kernels=True, graph=graph, side_streams=graph)),
        (compiled, Execution(compiled=True, graph=graph)),
        (graph, Execution(graph=True)),
        (True, PLAIN),
    ]
    return [execution for is_wanted, execution in wanted if is_wanted]
