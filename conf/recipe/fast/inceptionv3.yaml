# @package _global_
# Muon and growing crops, aiming at the standard recipe's score in a quarter of its epochs.
# Measured on small data sets only (docs/performance.md); it has not been trained on ImageNet.
defaults:
  - /optimizer: muon
  - /schedule: linear
  - /augment: fast
  - _self_

loss:
  label_smoothing: 0.1
epochs: 25
recipe:
  batch_size: 256
  lr: 0.045
