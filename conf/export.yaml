defaults:
  - shared/hydra
  - model: null
  - _self_

checkpoint: ???
output: ???
