name: adamw
lr: auto # 0.001 at any batch_size; with init=, 0.001 or 0.0001 by network
momentum: 0.9
rho: 0.999
eps: 1e-8
weight_decay: 0.05 # decoupled
decay_norms_and_biases: false
