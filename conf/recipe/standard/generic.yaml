# @package _global_
# Epochs, batch and rate from pytorch/examples' ImageNet script, which suit networks with BatchNorm;
# AlexNet and VGG need recipe.lr=0.01. torchvision publishes 76.1% top-1 for ResNet-50 with these
# and a stepped rate. This recipe has not been trained on ImageNet.
defaults:
  - /optimizer: sgd
  - /schedule: cosine
  - /augment: standard
  - _self_

epochs: 90
recipe:
  batch_size: 256
  lr: 0.1
