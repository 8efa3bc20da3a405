# @package _global_
# BN-x30 of Ioffe and Szegedy 2015. Published on ILSVRC2012 validation, one crop: 25.2% top-1 and
# 7.82% top-5 error. This recipe has not been trained on ImageNet.
#
# Departures from the text:
# - Updates are synchronous, and the first convolution is not separable.
# - The paper states its weight decay, rate decay and distortions only relative to GoogLeNet's:
#   a fifth, six times as fast, and weaker. The decays here are Inception-v3's nearest equivalents,
#   and the photometric distortion is half of GoogLeNet's.
defaults:
  - /optimizer: sgd_inception
  - /schedule: step_inception
  - /augment: inception
  - _self_

augment:
  photometric: 0.25
epochs: 150 # the published score took 6 million steps of 32 images
average: 0.9999
recipe:
  batch_size: 32
  lr: 0.045
