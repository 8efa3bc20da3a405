# @package _global_
# The standard recipe's batch and rate for 60% of its epochs, aiming at its score in half the time.
# Measured on small data sets only (docs/performance.md); this recipe has not been
# trained on ImageNet.
defaults:
  - /optimizer: nesterov
  - /schedule: linear
  - /augment: fast
  - _self_

model:
  init: small
  dropout: 0.0 # as in the BatchNorm paper's fast runs
loss:
  label_smoothing: 0.1
epochs: 36
recipe:
  batch_size: 256
  lr: 0.06
