name: inceptionv3
size: 299
dropout: 0.2
conv: auto # direct, fft
init: he # small (before BatchNorm)
activation: relu # tanh, sigmoid
norm: batch # none
pool: max # average, blur
factorize: true # false puts one 7x7 in place of each 1x7 and 7x1 pair
