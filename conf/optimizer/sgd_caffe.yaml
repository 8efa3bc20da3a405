# As Caffe's GoogLeNet was trained.
defaults:
  - sgd_alexnet
  - _self_

weight_decay: 2e-4
decay_norms_and_biases: false
