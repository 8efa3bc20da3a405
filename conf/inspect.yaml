defaults:
  - shared/hydra
  - data: root
  - _self_

output: null
