# @package _global_
# AlexNet with BatchNorm in place of LRN, so not the paper's network.
# Muon and growing crops, aiming at the standard recipe's score in a quarter of its epochs.
# Measured on small data sets only (docs/performance.md); it has not been trained on ImageNet.
defaults:
  - /optimizer: muon
  - /schedule: linear
  - /augment: fast
  - _self_

model:
  norm: batch
  dropout: 0.2 # a short run learns far less at 0.5
loss:
  label_smoothing: 0.1
epochs: 23
recipe:
  batch_size: 128
  lr: 0.01
