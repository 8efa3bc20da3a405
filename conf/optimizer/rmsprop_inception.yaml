# As Google's Inception-v3 code has it.
defaults:
  - rmsprop
  - _self_

weight_decay: 4e-5
decay_norms_and_biases: false
