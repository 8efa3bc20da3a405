defaults:
  - shared/hydra
  - shared/inference
  - data: root
  - model: null
  - _self_

images: ???
top: 6
code_bits: null
