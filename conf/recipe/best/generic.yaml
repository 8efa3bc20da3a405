# @package _global_
# A long run for the highest score: Muon, growing crops and colour jitter.
# Measured: only GoogLeNet, on small sets (docs/performance.md). Only expected: that its settings
# suit this network too. It gets no larger test crop, since some networks take only one size.
defaults:
  - /optimizer: muon
  - /schedule: linear
  - /augment: best
  - _self_

loss:
  label_smoothing: 0.1
epochs: 150
recipe:
  batch_size: 256
  lr: 0.1
