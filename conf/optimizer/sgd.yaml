name: sgd
lr: auto # the recipe's rate, scaled to batch_size
momentum: 0.9
weight_decay: 5e-4
decay_norms_and_biases: true
nesterov: false
rate_in_momentum: false
