# @package _global_
# tbd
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
