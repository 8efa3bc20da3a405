name: adamw
lr: auto # 0.001 at any batch_size; with init=, in proportion to the weights' size
momentum: 0.9
rho: 0.999
eps: 1e-8
weight_decay: 0.05 # decoupled
decay_norms_and_biases: false
