"""Train a network. The same command with the same output= continues an interrupted run.

trainer model=googlenet data.root=photos/ epochs=30 batch_size=64 output=runs/photos
"""

from dataclasses import dataclass
from typing import Any

from trainer.config.augment import AugmentConfig
from trainer.config.data import DataConfig
from trainer.config.model import ModelConfig
from trainer.config.optimization import LossConfig, OptimizerConfig, RecipeConfig, ScheduleConfig
from trainer.config.runtime import RuntimeConfig
from trainer.config.setting import (
    AT_LEAST_0,
    AT_LEAST_1,
    BELOW_1,
    POSITIVE,
    Affects,
    Range,
    changeable,
    setting,
)
from trainer.system.errors import UserError

_SWITCH = ("auto", True, False)


def _computation(description: str, default: Any, **details: Any) -> Any:
    return setting(description, default, affects=Affects.COMPUTATION, **details)


@dataclass(frozen=True, kw_only=True)
class TrainConfig(RuntimeConfig):
    model: ModelConfig = setting("The network.")
    data: DataConfig = setting("The data set: root (the one at data.root), demo or imagenette.")
    augment: AugmentConfig = setting("The crops and colour changes. The recipe chooses them.")
    optimizer: OptimizerConfig = setting("The update rule. The recipe chooses it.")
    schedule: ScheduleConfig = setting("The learning rate's course. The recipe chooses it.")
    loss: LossConfig = setting("The loss on each head.")
    recipe: RecipeConfig = setting(
        "The defaults for the epochs, batch, optimizer and augmentation."
    )
    epochs: int = changeable(
        "The passes over the training set. With init=, 0 only fits the head and scores it.",
        allowed=AT_LEAST_0,
    )
    batch_size: int | None = setting(
        "The images in one update, over all devices. auto is the recipe's, or a smaller one that "
        "gives a small set enough steps and fits the machine.",
        None,
        allowed=AT_LEAST_1,
        auto=True,
    )
    accumulate: int = changeable(
        "Gradient accumulation: the passes that one batch is cut into, to save memory. auto takes "
        "the fewest that fit the card, and 1 on a CPU.",
        1,
        allowed=AT_LEAST_1,
        auto=True,
    )
    clip_norm: float | None = changeable("The largest gradient norm.", None, allowed=POSITIVE)
    average: float | None = setting("The decay of an EMA of the weights.", None, allowed=BELOW_1)
    seed: int = setting("Seeds the weights, order, crops and dropout.", 0, allowed=AT_LEAST_0)
    init: str | None = setting(
        "Fine-tune from a run folder, a weights file or pretrained:NAME.", None, is_path=True
    )
    freeze: bool = setting("Train only the last layer of init.", False)
    freeze_batchnorm: bool = changeable(
        "Keep BatchNorm's statistics as init has them. auto does so for a small set.",
        False,
        auto=True,
    )
    teacher: list[str] | None = changeable(
        "Distil from these weights: a run folder, a file or pretrained:NAME; [a,b] is an ensemble.",
        None,
        is_path=True,
    )
    balance: bool = changeable(
        "Draw every class equally often, and give rare ones a margin.", False
    )
    best_by: str = setting(
        "What chooses best.pt: top-1, its mean over classes, or the validation loss.",
        "top1",
        choices=("top1", "balanced", "loss"),
    )
    eval_every: int = changeable(
        "The epochs between validations. The last epoch always has one.", 1, allowed=AT_LEAST_1
    )
    patience: int | None = changeable(
        "Stop after this many validations without a gain.", None, allowed=AT_LEAST_1
    )
    folds: int | None = setting(
        "The number of folds for cross-validation.", None, allowed=Range("2 or more", 2)
    )
    fold: int | None = setting("The fold to leave out of training.", None, allowed=AT_LEAST_0)
    output: str | None = setting(
        "The run folder. By default it is a new one under runs/.",
        None,
        is_path=True,
        affects=Affects.NOTHING,
    )
    resume: str | None = setting(
        "A run folder to continue, with its saved settings and any that are given.",
        None,
        is_path=True,
        affects=Affects.NOTHING,
    )
    keep: int = setting(
        "Keep the weights of this many of the latest epochs, as epoch-N.pt.",
        0,
        allowed=AT_LEAST_0,
        affects=Affects.NOTHING,
    )
    log: list[str] = setting(
        "Where the curves go: tensorboard, wandb, both or [].",
        ["tensorboard"],
        affects=Affects.NOTHING,
    )
    save_minutes: float = setting(
        "The time between checkpoints inside an epoch.",
        5.0,
        allowed=AT_LEAST_0,
        affects=Affects.NOTHING,
    )
    devices: int | None = _computation(
        "The processes on this host. By default there is one for each GPU, or 1 on a CPU.",
        None,
        allowed=AT_LEAST_1,
    )
    parallel: str = _computation(
        "DDP, or AlexNet's towers on separate devices.", "ddp", choices=("ddp", "split")
    )
    sync_batchnorm: bool = changeable("Share BatchNorm's statistics between GPUs.", False)
    gradient_exchange: str = changeable(
        "The type in which DDP sends gradients.", "fp32", choices=("fp32", "bf16", "fp16")
    )
    fused: bool | str = _computation(
        "Use the fused Triton kernels. auto does in bf16, inside a CUDA graph.",
        "auto",
        choices=_SWITCH,
    )
    cuda_graph: bool | str = _computation(
        "Hold the whole step in one CUDA graph. auto does wherever it can.", "auto", choices=_SWITCH
    )
    compile: bool | str = _computation(
        "Use torch.compile. auto does in a graph, for a long run that the kernels do not cover.",
        "auto",
        choices=_SWITCH,
    )
    deterministic: bool = _computation("Make GPU runs repeat bit for bit, more slowly.", False)

    @property
    def batch(self) -> int:
        """`batch_size`, once it has been worked out."""
        assert self.batch_size
        return self.batch_size

    @property
    def crop(self) -> int:
        """`data.crop`, once it has been worked out."""
        assert self.data.crop
        return self.data.crop

    @property
    def has_aux_heads(self) -> bool:
        return self.loss.aux_weight > 0 and not self.freeze

    @property
    def parts(self) -> list[tuple[str, str]]:
        """The kind and name of each part that comes from a registry."""
        return [
            ("model", self.model.name),
            ("loss", self.loss.name),
            ("optimizer", self.optimizer.name),
            ("augment", self.augment.policy),
        ]

    def check(self) -> None:
        if self.parallel == "split":
            if self.model.name != "alexnet":
                raise UserError(f"parallel=split is for model=alexnet, not {self.model.name}")
            if self.model.towers != "two":
                raise UserError(f"parallel=split needs model.towers=two, not {self.model.towers}")
        needing_weights = {
            "freeze=true": self.freeze,
            "freeze_batchnorm=true": self.freeze_batchnorm,
            "epochs=0, unlike 1 or more,": not self.epochs,
        }
        for word, is_given in needing_weights.items():
            if is_given and not self.init:
                raise UserError(f"{word} needs trained weights", "add init=RUN or pretrained:NAME")
        if self.data.unlabelled and not self.teacher:
            raise UserError(
                "data.unlabelled needs a teacher to label it", "add teacher=pretrained:dinov2"
            )
        if self.optimizer.nesterov and not self.optimizer.momentum:
            raise UserError("optimizer.nesterov=true needs optimizer.momentum above 0")
        if self.fold is not None and self.fold >= (self.folds or 0):
            raise UserError(f"fold={self.fold} needs folds={self.fold + 1} or more")
        wants_mean_image = self.augment.normalize == "mean_image" and not self.init
        if wants_mean_image and (self.augment.crop != "square" or self.augment.start_scale < 1):
            raise UserError(
                "augment.normalize=mean_image needs augment.crop=square at a fixed size"
            )


CONFIG = TrainConfig
