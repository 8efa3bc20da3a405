defaults:
  - shared/hydra
  - _self_

runs: ???
curves: [val_top1, train_loss]
against: epochs
