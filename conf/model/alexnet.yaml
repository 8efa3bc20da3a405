name: alexnet
size: 224
dropout: 0.5
conv: auto # direct, fft
init: he # small (before BatchNorm), authors (their own run), text (the paper's section 5)
activation: relu # tanh, sigmoid
norm: lrn # batch, none
lrn_alpha: 1e-4 # multiplies the sum of squares, as in section 3.3
pool: max # average, blur
pool_overlap: true
towers: two # one (half as wide), full (every layer reads all channels)
