# @package _global_
# For a network with no recipe of its own: Muon and growing crops, in a quarter of the standard
# recipe's epochs. Its settings were chosen on GoogLeNet, and it has not been trained on ImageNet.
defaults:
  - /optimizer: muon
  - /schedule: linear
  - /augment: fast
  - _self_

loss:
  label_smoothing: 0.1
epochs: 23
recipe:
  batch_size: 256
  lr: 0.1
