# @package _global_
# A long run for the highest score: Muon, small crops, colour jitter and an EMA of the weights.
# Measured: a prototype with these settings but no EMA took GoogLeNet to 82.9% on Imagewoof at crop
# 112 in 80 epochs. Only expected: the EMA's gain, and everything on other networks and sets.
# The best published top-1 on ImageNet that we know of is 74.9%; this has not been trained there.
defaults:
  - /optimizer: muon
  - /schedule: linear
  - /augment: standard
  - _self_

augment:
  flip: alternate
  photometric: 0.3
average: 0.9998
loss:
  label_smoothing: 0.1
epochs: 150
recipe:
  batch_size: 256
  lr: 0.06
