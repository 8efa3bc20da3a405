defaults:
  - shared/hydra
  - loss: cross_entropy
  - shared/training
  - model: googlenet
  - data: root
  - recipe: standard
  - recipe/${recipe}/${model}
  - _self_
