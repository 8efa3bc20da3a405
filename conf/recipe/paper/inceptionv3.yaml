# @package _global_
# Szegedy et al. 2015. Published on ILSVRC2012 validation, one crop: 21.2% top-1 and 5.6% top-5
# error. This recipe has not been trained on ImageNet.
#
# Departures from the text:
# - The network is the released one, which differs from the paper's Table 1.
# - The paper ran 50 replicas of 32 images; here one batch of 32 makes an update.
# - Clipping is by global norm; the paper does not say which kind.
# - Momentum, weight decay, the average's decay and the aux weight are from Google's code.
# - BatchNorm's running statistics decay by 0.9, not 0.9997; the weight average smooths them.
defaults:
  - /optimizer: rmsprop_inception
  - /schedule: step_inception
  - /augment: inception
  - _self_

loss:
  aux_weight: 0.4
  label_smoothing: 0.1
epochs: 100
clip_norm: 2.0
average: 0.9999
recipe:
  batch_size: 32
  lr: 0.045
  largest_lr: 0.045 # the paper's rate at any batch up to its own 50 x 32
