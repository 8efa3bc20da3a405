# @package _global_
# Szegedy et al. 2014. Published on ILSVRC2012 validation: 10.07% top-5 error at 1 crop, 7.89% at
# 144. This recipe has not been trained on ImageNet.
#
# Departures from the text:
# - Updates are synchronous.
# - The paper gives no rate, batch, weight decay, epochs, init or LRN constants: these are
#   Caffe's.
# - Polyak averaging is exponential, with Inception-v3's decay.
# - The photometric distortions are brightness, contrast and saturation from 0.5 to 1.5.
defaults:
  - /optimizer: sgd_caffe
  - /schedule: step
  - /augment: googlenet
  - _self_

model:
  norm: lrn
  init: caffe
epochs: 250
average: 0.9999
recipe:
  batch_size: 32
  lr: 0.01
