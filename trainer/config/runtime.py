"""The settings of every command that runs a network."""

from dataclasses import dataclass

from trainer.config.setting import Affects, CommandConfig, changeable, setting


@dataclass(frozen=True, kw_only=True)
class ModelCommandConfig(CommandConfig):
    plugins: list[str] = setting(
        "Python files or modules to import first, for the names that they register.",
        [],
        is_path=True,
        affects=Affects.NOTHING,
    )
    weights: str = setting(
        "Which to take from a file that has both an average and the live weights.",
        "averaged",
        choices=("averaged", "live"),
    )


@dataclass(frozen=True, kw_only=True)
class RuntimeConfig(ModelCommandConfig):
    device: str = setting(
        "Where the network runs.",
        choices=("auto", "cpu", "cuda", "mps"),
        affects=Affects.COMPUTATION,
    )
    precision: str = changeable(
        "The type that the network computes in. auto is the fastest that the hardware has.",
        choices=("auto", "fp32", "bf16", "fp16"),
    )
