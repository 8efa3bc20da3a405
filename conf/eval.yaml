defaults:
  - shared/hydra
  - shared/inference
  - data: root
  - model: null
  - _self_

crops: 1
devices: null
split: null
restrict_classes: false
