# @package _global_
# Krizhevsky, Sutskever and Hinton 2012. Published on ILSVRC2012 validation, 10 crops: 40.7% top-1
# and 18.2% top-5 error. This recipe has not been trained on ImageNet.
#
# Departures from the text:
# - The init and LRN constant are those of the authors' own run, which gave the published scores.
#   The text's are model.init=text model.lrn_alpha=1e-4.
# - The authors cut the rate by hand; here schedule.patience decides.
# - Dropout doubles activations in training instead of halving them at test time.
# - A crop is resampled from the photo once, not cut from a stored 256-pixel copy.
defaults:
  - /optimizer: sgd_alexnet
  - /schedule: plateau
  - /augment: alexnet
  - _self_

model:
  init: authors
  lrn_alpha: 2e-5
epochs: 90
recipe:
  batch_size: 128
  lr: 0.01
