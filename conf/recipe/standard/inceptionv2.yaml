# @package _global_
# The rate and epochs are those of BN-x5 in Ioffe and Szegedy 2015: 0.0075 for 32 images, and 72.2%
# top-1 after 52 epochs, 73.0% at best. Expect about that; this recipe has not been trained on
# ImageNet.
defaults:
  - /optimizer: sgd
  - /schedule: cosine
  - /augment: standard
  - _self_

epochs: 60
recipe:
  batch_size: 256
  lr: 0.06
