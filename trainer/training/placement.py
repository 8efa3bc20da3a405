"""Where a run's ranks go, and whether its batch can be shared between them."""

from trainer.config.commands.train import TrainConfig
from trainer.models.alexnet import TOWERS
from trainer.models.registry import tower_count
from trainer.parallel.launch import Launcher
from trainer.system.errors import UserError
from trainer.system.hardware import common_precision
from trainer.training.defaults import Hardware


def launcher_for(config: TrainConfig) -> Launcher:
    towers = TOWERS if config.parallel == "split" else 1
    return Launcher(config.device, config.devices, towers, config.parts)


def hardware_of(launcher: Launcher) -> Hardware:
    memory = min(device.memory for device in launcher.devices)
    if launcher.kind != "cuda" and not launcher.launched:  # the ranks to come will share it
        memory //= launcher.ranks
    return Hardware(launcher.replicas, memory)


def describe_hardware(config: TrainConfig, launcher: Launcher) -> str:
    names = " and ".join(dict.fromkeys(device.name for device in launcher.devices))
    hardware = f"{launcher.ranks} x {names}, {common_precision(launcher.devices, config.precision)}"
    return f"{hardware}, split" if launcher.towers > 1 else hardware


def check_placement(config: TrainConfig, images: int, launcher: Launcher) -> None:
    if config.sync_batchnorm and launcher.kind != "cuda":
        raise UserError("sync_batchnorm=true needs GPUs", "remove it")
    if launcher.towers > tower_count(config.model):
        raise UserError(f"parallel=split is for AlexNet's two towers, not for {config.model.name}")
    passes = launcher.replicas * (1 if config.is_auto("accumulate") else config.accumulate)
    if config.batch < 2 * passes:
        raise UserError(
            f"batch_size={config.batch} leaves fewer than 2 images for a forward pass",
            f"use {2 * passes} or more, or lower devices or accumulate",
        )
    if images < config.batch:
        raise UserError(
            f"batch_size={config.batch} exceeds the {images} training images", "lower it"
        )
