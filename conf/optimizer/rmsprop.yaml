# RMSProp as TensorFlow defines it. With eps 1 its steps are about the size of SGD's, so a
# recipe's rate suits both.
name: rmsprop
lr: auto # the recipe's rate, scaled to batch_size
momentum: 0.9
weight_decay: 5e-4
decay_norms_and_biases: true
rho: 0.9
eps: 1.0
