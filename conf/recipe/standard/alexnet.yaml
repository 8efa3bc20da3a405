# @package _global_
# Epochs, batch and rate from Krizhevsky, Sutskever and Hinton 2012, section 5.
# Published on ImageNet, one crop: 57.1% top-1 (Caffe's replica) and 56.5% (torchvision's variant).
# Expect about that; this recipe has not been trained on ImageNet.
defaults:
  - /optimizer: sgd
  - /schedule: cosine
  - /augment: standard
  - _self_

epochs: 90
recipe:
  batch_size: 128
  lr: 0.01
