# @package _global_
# tbd
defaults:
  - /optimizer: nesterov
  - /schedule: linear
  - /augment: fast
  - _self_

model:
  init: small
loss:
  label_smoothing: 0.1
epochs: 36
recipe:
  batch_size: 256
  lr: 0.06
