# @package _global_
# The rate is that of BN-x5 in Ioffe and Szegedy 2015 (0.0075 for 32 images); the epochs are those
# of Caffe's GoogLeNet. Published on ImageNet, one crop: 68.7% top-1 for Caffe's network without
# BatchNorm, 73.0% for the larger BN-x5. Expect a score between them; this recipe has not been
# trained on ImageNet.
defaults:
  - /optimizer: sgd
  - /schedule: cosine
  - /augment: standard
  - _self_

epochs: 60
recipe:
  batch_size: 256
  lr: 0.06
