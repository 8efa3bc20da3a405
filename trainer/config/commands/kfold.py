"""Cross-validate over stratified folds of the training split. Trains once for each fold, and
scores each run on the fold it never saw. The same command with the same output= continues.

trainer kfold model=googlenet data.root=photos/ folds=5 epochs=30 batch_size=64
"""

from trainer.config.commands.train import TrainConfig

CONFIG = TrainConfig
