# @package _global_
# A long run for the highest score: Muon, growing crops, colour jitter and a larger test crop.
# Measured: only GoogLeNet, on small sets (docs/performance.md). Only expected: that its settings
# suit this network too.
# The best published top-1 on ImageNet that we know of is 79.5%; this has not been trained there.
defaults:
  - /optimizer: muon
  - /schedule: linear
  - /augment: best
  - _self_

augment:
  test_scale: 1.25
loss:
  label_smoothing: 0.1
epochs: 200
recipe:
  batch_size: 256
  lr: 0.045
