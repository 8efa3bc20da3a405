defaults:
  - train
  - _self_

folds: 5

hydra:
  help:
    header: |
      Cross-validate: train once for each stratified fold of the training split, and score each run
      on the fold it never saw. The same command with the same output= continues.

        trainer kfold model=googlenet data.root=photos/ folds=5 epochs=30 batch_size=64

      folds    number of folds (5)
      seed     also chooses the folds
      output   a folder that gets one run folder for each fold

      Every other key is one of `trainer train --help`.
