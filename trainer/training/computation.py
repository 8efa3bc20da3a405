"""How a run is computed: chosen once for all ranks, from what each of their devices can do."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch

from trainer.config.commands.train import TrainConfig
from trainer.data.index import Index
from trainer.data.sampler import Sampler
from trainer.data.splits import Splits
from trainer.gpu.check import Verdict, checked
from trainer.gpu.decoding.comparison import gpu_decoding_fault
from trainer.gpu.decoding.source import wants_gpu_decoding
from trainer.gpu.execution import PLAIN, SEARCH_FROM_IMAGES, Execution, candidates
from trainer.gpu.fused.coverage import uncovered
from trainer.gpu.memory import USABLE_SHARE
from trainer.gpu.toolchain import missing_toolchain, triton_obstacle
from trainer.models.build import meta_model
from trainer.parallel.launch import Launcher
from trainer.parallel.mesh import Mesh
from trainer.system.console import say
from trainer.system.errors import OutOfMemory
from trainer.system.hardware import Runtime, common_precision
from trainer.training.learner import has_training_batchnorm, set_for_training
from trainer.training.optimizers import OPTIMIZERS
from trainer.training.plan import Plan
from trainer.training.stepper import say_falling_back
from trainer.training.trial import Trial

# The crop at which a run's work is counted.
USUAL_CROP = 224
# With fewer images in a pass, BatchNorm's statistics are noisy enough to lower the score.
BATCHNORM_IMAGES = 32
# No validation batch has more images than this.
_LARGEST_VALIDATION_BATCH = 256


@dataclass(frozen=True)
class Computation:
    precision: str
    execution: Execution
    passes: int
    # The most views in one pass of a validation. None leaves it to `Inference`.
    validation_views: int | None
    decode: str
    # Whether cuDNN times its methods.
    searches: bool


def choose_computation(plan: Plan, splits: Splits, launcher: Launcher) -> Computation:
    """The fastest way that every device passes, in the settings' passes or the fewest that fit."""
    config, sampler, replicas = plan.config, plan.sampler(splits.train), launcher.replicas
    may_add_passes = config.is_auto("accumulate")
    if may_add_passes and config.accumulate > 1:  # a resumed run may have more devices now
        passes = min(config.accumulate, _most_passes(replace(config, accumulate=1), replicas))
        config = replace(config, accumulate=passes)
    precision = common_precision(launcher.devices, config.precision)
    images = -(-config.batch // replicas)
    # The whole run's, so that a resumed run chooses as an unbroken one does.
    crops = sampler.crops()
    work = sampler.steps * images * (sampler.crop / USUAL_CROP) ** 2 / len(crops)

    def obstacle(key: str) -> str | None:
        find = partial(_OBSTACLES[key], config, precision, replicas)
        return next(filter(None, launcher.on_each_device(find)), None)

    def verdict_on(execution: Execution, device: torch.device) -> Verdict:
        if device.type != "cuda" and execution == PLAIN:
            return {"fault": None, "passes": config.accumulate}
        trial = Trial(
            plan=plan,
            runtime=Runtime(device, precision),
            execution=execution,
            images=images,
            crops=crops,
            validation_images=min(len(splits.val), _LARGEST_VALIDATION_BATCH),
            passes=range(config.accumulate, _most_passes(config, replicas) + 1),
            share=USABLE_SHARE if may_add_passes else 1.0,
            has_replicas=replicas > 1,
        )
        return checked(execution.describe(), trial.subject(), device, trial)

    execution, verdicts = _first_to_pass(
        candidates(config, precision, work, obstacle),
        lambda execution: launcher.on_each_device(partial(verdict_on, execution)),
    )
    passes = _fitting_passes(config, verdicts, replicas, may_add_passes)
    side_streams = all(verdict.get("side_streams") for verdict in verdicts)
    views = [verdict["views"] for verdict in verdicts if verdict.get("views")]
    return Computation(
        precision=precision,
        execution=execution._replace(side_streams=side_streams),
        passes=passes,
        validation_views=min(views, default=None),
        decode=_decoding(config, splits.train, sampler, launcher),
        searches=work >= SEARCH_FROM_IMAGES,
    )


def _first_to_pass(
    executions: list[Execution], check: Callable[[Execution], list[Verdict]]
) -> tuple[Execution, list[Verdict]]:
    """The last execution is taken whatever its check says: its run then shows the fault itself."""
    failed: dict[str, Execution] = {}
    for execution in executions:
        verdicts = check(execution)
        fault = next(filter(None, (verdict["fault"] for verdict in verdicts)), None)
        if not fault or execution == executions[-1]:
            break
        failed.setdefault(fault, execution)
    for fault, refused in failed.items():
        say_falling_back(refused, fault, execution)
    return execution, verdicts


def _most_passes(config: TrainConfig, replicas: int) -> int:
    layers = set_for_training(meta_model(config.model, 2, False), config, Mesh())
    fewest_images = 2
    if has_training_batchnorm(layers):
        fewest_images = max(2, BATCHNORM_IMAGES // (replicas if config.sync_batchnorm else 1))
    return max(config.accumulate, config.batch // replicas // fewest_images)


def _fitting_passes(
    config: TrainConfig, verdicts: list[Verdict], replicas: int, may_add_passes: bool
) -> int:
    needed = [verdict.get("passes", config.accumulate) for verdict in verdicts]
    if set(needed) == {config.accumulate}:
        return config.accumulate
    problem = f"out of memory: batch_size={config.batch} at {config.data.crop} px does not fit"
    passes = None if None in needed else max(needed)
    if taken := max(verdict.get("taken", 0) for verdict in verdicts):
        # The same command must make the same run, whatever else is using the card.
        advice = f"free them, or give accumulate={passes}" if passes else "free them"
        raise OutOfMemory(f"{problem} beside the {taken / 1e9:.1f} GB that are in use", advice)
    if passes is None:
        most = _most_passes(config, replicas)
        raise OutOfMemory(
            f"{problem} the card in passes of {config.batch // replicas // most} images",
            "lower "
            f"data.crop or batch_size, or give accumulate={2 * most} if smaller passes will do",
        )
    if not may_add_passes:
        raise OutOfMemory(f"{problem} the card", f"accumulate={passes} keeps it in smaller passes")
    return passes


def graph_obstacle(
    config: TrainConfig, precision: str, replicas: int, device: torch.device
) -> str | None:
    if device.type != "cuda":
        return "it needs a CUDA device"
    if config.parallel == "split":
        return "the split runs without one"
    if precision == "fp16":
        return "fp16 runs without one"
    if not OPTIMIZERS[config.optimizer.name].capturable:
        return "a registered optimizer runs without one"
    if torch.version.hip and replicas > 1:
        return "on ROCm a capture under DDP aborts the process (pytorch#175377)"
    return None


def _kernel_obstacle(
    config: TrainConfig, precision: str, replicas: int, device: torch.device
) -> str | None:
    if config.parallel == "split" or precision == "fp16":
        return "they cover neither the split nor fp16"
    if obstacle := triton_obstacle(device):
        return obstacle
    model = meta_model(config.model, 2, config.has_aux_heads)
    model = set_for_training(model, config, Mesh(size=replicas))
    return uncovered(model, -(-config.batch // (replicas * config.accumulate)), config.crop)


def _compiler_obstacle(
    config: TrainConfig, precision: str, replicas: int, device: torch.device
) -> str | None:
    return missing_toolchain() if device.type == "cuda" else None


_OBSTACLES = {
    "cuda_graph": graph_obstacle,
    "fused": _kernel_obstacle,
    "compile": _compiler_obstacle,
}


def _decoding(config: TrainConfig, train: Index, sampler: Sampler, launcher: Launcher) -> str:
    if not all(launcher.on_each_device(partial(wants_gpu_decoding, train, config.data))):
        return "cpu"
    augment = sampler.augment
    subject = ["decoding", train.layout, augment.crop, augment.interpolation, sampler.crops()]

    def fault_on(device: torch.device) -> str | None:
        trial = partial(_decoding_verdict, train, sampler, device)
        return checked("decoding on the GPU", subject, device, trial)["fault"]

    if fault := next(filter(None, launcher.on_each_device(fault_on)), None):
        say(f"warning: not decoding on the GPU: {fault}; decoding on the CPU")
    return "cpu" if fault else "gpu"


def _decoding_verdict(train: Index, sampler: Sampler, device: torch.device) -> Verdict:
    fault = gpu_decoding_fault(train, sampler, device)
    # A fault may lie with this pack, and must not be held against the next.
    return {"fault": fault, "may_change": bool(fault)}
