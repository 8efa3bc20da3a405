# @package _global_
# A long run for the highest score: Muon, growing crops, colour jitter and a larger test crop.
# Measured: 87.1% on Imagewoof in 40 epochs at crop 112, scored at 144 (docs/performance.md).
# Only expected: that the settings hold for 150 epochs and on larger sets.
# The best published top-1 on ImageNet that we know of is 72.9%; this has not been trained there.
defaults:
  - /optimizer: muon
  - /schedule: linear
  - /augment: best
  - _self_

augment:
  test_scale: 1.25
loss:
  label_smoothing: 0.1
epochs: 150
recipe:
  batch_size: 256
  lr: 0.06
