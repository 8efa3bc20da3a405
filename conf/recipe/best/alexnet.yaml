# @package _global_
# AlexNet with BatchNorm in place of LRN, so not the paper's network.
# A long run for the highest score: Muon, growing crops and colour jitter.
# Measured: only GoogLeNet, on small sets (docs/performance.md). Only expected: that its settings
# suit this network too. It gets no larger test crop, since its dense layers expect one grid.
# The best published top-1 on ImageNet that we know of is 61.9%; this has not been trained there.
defaults:
  - /optimizer: muon
  - /schedule: linear
  - /augment: best
  - _self_

model:
  norm: batch
loss:
  label_smoothing: 0.1
epochs: 150
recipe:
  batch_size: 128
  lr: 0.01
