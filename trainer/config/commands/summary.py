"""List each layer's output shape, parameters and multiply-adds. Needs no data.

trainer summary model=googlenet recipe=paper
"""

from dataclasses import dataclass

from trainer.config.commands.train import TrainConfig
from trainer.config.setting import AT_LEAST_1, setting


@dataclass(frozen=True, kw_only=True)
class SummaryConfig(TrainConfig):
    classes: int = setting("The width of the last layer.", allowed=AT_LEAST_1)


CONFIG = SummaryConfig
