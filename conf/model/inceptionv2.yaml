name: inceptionv2
size: 224
dropout: 0.0
conv: auto # direct, fft
init: he # small (before BatchNorm)
activation: relu # tanh, sigmoid
norm: batch # none
pool: max # average, blur
