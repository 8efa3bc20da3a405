defaults:
  - shared/hydra
  - shared/inference
  - data: root
  - model: null
  - _self_

checkpoint: ["pretrained:dinov2"]
