defaults:
  - shared/hydra
  - shared/inference
  - model: null
  - _self_

images: ???
crops: 1
top: 5
data:
  crop: auto
  workers: null
