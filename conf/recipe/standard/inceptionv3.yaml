# @package _global_
# The epochs are those of Szegedy et al. 2015; SGD at 0.045 on a cosine is PaddleClas's Inception-v3
# configuration. Published on ImageNet, one crop: 78.8% top-1 (the paper, with label smoothing) and
# 77.3% (torchvision's weights). Expect a little less; this recipe has not been trained on ImageNet.
defaults:
  - /optimizer: sgd
  - /schedule: cosine
  - /augment: standard
  - _self_

epochs: 100
recipe:
  batch_size: 256
  lr: 0.045
