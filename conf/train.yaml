defaults:
  - shared/hydra
  - shared/training
  - model: googlenet
  - data: root
  - recipe: standard
  - recipe/${recipe}/${model}
  - _self_
