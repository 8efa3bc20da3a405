# @package _global_
# AlexNet with BatchNorm in place of LRN, so not the paper's network.
# The standard recipe's batch and rate for 60% of its epochs, aiming at its score in half the time.
# Measured on small data sets only (docs/performance.md); this recipe has not been
# trained on ImageNet.
defaults:
  - /optimizer: nesterov
  - /schedule: linear
  - /augment: fast
  - _self_

model:
  norm: batch
  init: small
loss:
  label_smoothing: 0.1
epochs: 54
recipe:
  batch_size: 128
  lr: 0.01
