defaults:
  - shared/hydra
  - shared/inference
  - model: null
  - _self_

images: ???
output: explain.png
top: 5
data:
  crop: auto
  workers: null
