defaults:
  - sgd_caffe
  - _self_

weight_decay: 4e-5
