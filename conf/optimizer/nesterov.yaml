defaults:
  - sgd
  - _self_

nesterov: true
decay_norms_and_biases: false
