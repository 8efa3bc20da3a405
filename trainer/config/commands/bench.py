"""Time the loader and the training step. Uses your data and one device of this machine, and says
which of the two is the limit and how long the run would take. Writes nothing.

trainer bench model=alexnet data.root=photos/ batch_size=64
"""

from dataclasses import dataclass

from trainer.config.commands.train import TrainConfig
from trainer.config.setting import POSITIVE, setting


@dataclass(frozen=True, kw_only=True)
class BenchConfig(TrainConfig):
    seconds: float = setting("How long to time each part.", allowed=POSITIVE)


CONFIG = BenchConfig
