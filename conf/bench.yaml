defaults:
  - train
  - _self_

seconds: 5.0

hydra:
  help:
    header: |
      Time the loader and the training step on one device of this machine, with your data. Says
      which is the limit and how long the run would take. Writes nothing.

        trainer bench model=alexnet data.root=photos/ batch_size=64

      seconds   how long to time each of the two (5)

      Every other key is one of `trainer train --help`.
