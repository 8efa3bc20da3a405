defaults:
  - shared/hydra
  - data: root
  - model: null
  - _self_

checkpoint: ???
output: ???
