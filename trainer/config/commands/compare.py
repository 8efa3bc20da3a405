"""Print a table of runs, with the settings that differ, and draw their curves.

trainer compare runs=runs/ output=curves.png
"""

from dataclasses import dataclass

from trainer.config.setting import CommandConfig, setting
from trainer.system.errors import UserError

# What can be drawn, and the label of its axis.
CURVES = {
    "val_top1": "validation top-1 (%)",
    "val_error": "validation error (%)",
    "val_top5": "validation top-5 (%)",
    "val_balanced_top1": "validation top-1, mean over classes (%)",
    "val_loss": "validation loss",
    "train_top1": "training top-1 (%)",
    "train_error": "training error (%)",
    "train_loss": "training loss",
    "lr": "learning rate",
    "images_per_second": "images per second",
}


@dataclass(frozen=True, kw_only=True)
class CompareConfig(CommandConfig):
    runs: list[str] = setting(
        "Run folders, as [a,b]; or a folder of runs, such as a sweep's; or a glob.", is_path=True
    )
    output: str | None = setting("Also draw the curves in this .png file.", None, is_path=True)
    curves: list[str] = setting("What to draw, with a panel for each.", choices=tuple(CURVES))
    against: str = setting("The horizontal axis.", choices=("epochs", "seconds"))

    def check(self) -> None:
        if not self.curves:
            raise UserError("curves= is empty", "name one, such as curves=val_top1")
        for key in ("curves", "against"):
            if key in self.request.keys and not self.output:
                raise UserError(f"{key}= has no effect without a picture", "add output=curves.png")


CONFIG = CompareConfig
