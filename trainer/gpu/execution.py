"""How the step is computed: the choices for a run, fastest first, and giving way between them."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from trainer.config.commands.train import TrainConfig
from trainer.gpu.fused.coverage import uncovered
from trainer.gpu.toolchain import missing_toolchain, triton_obstacle
from trainer.parallel.mesh import Mesh
from trainer.system.console import say
from trainer.system.hardware import Runtime
from trainer.training.optimizers import OPTIMIZERS

# The images of 224 pixels that one GPU must train on, for each crop size, to repay the minutes of
# compiling, and the seconds of cuDNN's search.
COMPILE_FROM_IMAGES = 5_000_000
SEARCH_FROM_IMAGES = 3_000_000


@dataclass(frozen=True)
class Execution:
    kernels: bool = False
    compiled: bool = False
    graph: bool = False

    def describe(self) -> str:
        layers = "PyTorch's layers, compiled" if self.compiled else "PyTorch's layers"
        layers = "fused kernels" if self.kernels else layers
        return f"{layers} in one CUDA graph" if self.graph else layers


PLAIN = Execution()


def graph_obstacle(config: TrainConfig, runtime: Runtime) -> str | None:
    if runtime.device.type != "cuda":
        return "it needs a CUDA device"
    if config.parallel == "split":
        return "the split runs without one"
    if runtime.precision == "fp16":
        return "fp16 runs without one"
    if not OPTIMIZERS[config.optimizer.name].capturable:
        return "a registered optimizer runs without one"
    return None


def _kernel_obstacle(
    config: TrainConfig, runtime: Runtime, model: nn.Module, images: int
) -> str | None:
    if config.parallel == "split" or runtime.precision == "fp16":
        return "they cover neither the split nor fp16"
    assert config.data.crop
    return triton_obstacle(runtime.device) or uncovered(model, images, config.data.crop)


def candidates(
    config: TrainConfig, runtime: Runtime, model: nn.Module, images: int, work: float
) -> list[Execution]:
    """`images` is the size of one forward pass, and `work` is counted as COMPILE_FROM_IMAGES is."""

    def allowed(key: str, by_default: bool, obstacle: Callable[[], str | None]) -> bool:
        value = getattr(config, key)
        if value is False or (value is not True and not by_default):
            return False
        reason = obstacle()
        if reason and value is True:
            say(f"{key}=true has no effect here: {reason}")
        return not reason

    graph = allowed("cuda_graph", True, lambda: graph_obstacle(config, runtime))
    suits_kernels = graph and runtime.precision == "bf16" and config.compile is not True
    kernels = allowed(
        "fused", suits_kernels, lambda: _kernel_obstacle(config, runtime, model, images)
    )
    # Outside a graph the host cannot keep up with a compiled Inception, which is then slower.
    compiled = allowed(
        "compile",
        graph and work >= COMPILE_FROM_IMAGES,
        lambda: missing_toolchain() if runtime.device.type == "cuda" else None,
    )
    ladder = [
        (kernels, Execution(kernels=True, graph=graph)),
        (compiled, Execution(compiled=True, graph=graph)),
        (graph, Execution(graph=True)),
        (True, PLAIN),
    ]
    return [execution for wanted, execution in ladder if wanted]


class Ladder:
    """The fastest execution that works on every rank. The last one is taken on trust."""

    def __init__(
        self,
        executions: list[Execution],
        mesh: Mesh,
        find_fault: Callable[[Execution], str | None] = lambda _: None,
    ) -> None:
        self._executions = list(executions)
        self._mesh = mesh
        self._find_fault = find_fault
        self._check_current()

    @property
    def current(self) -> Execution:
        return self._executions[0]

    @property
    def can_give_way(self) -> bool:
        return len(self._executions) > 1

    def gave_way(self, fault: str | None) -> bool:
        """Every rank reports on the current execution. One fault moves them all to the next."""
        fault = self._mesh.first_fault(fault)
        if fault:
            failed = self._executions.pop(0)
            say(f"warning: not using {failed.describe()}: {fault}; using {self.current.describe()}")
            self._check_current()
        return bool(fault)

    def _check_current(self) -> None:
        if self.can_give_way:
            self.gave_way(self._find_fault(self.current))
