name: googlenet
size: 224
dropout: 0.4
conv: auto # direct, fft
init: he # small (before BatchNorm), caffe (for inputs on the 0-255 scale)
activation: relu # tanh, sigmoid
norm: batch # lrn (in the stem, as in 2014), none
lrn_alpha: 2e-5 # Caffe's 1e-4 over a window of 5; the paper gives none
pool: max # average, blur
pool_overlap: true
bottleneck: true # false is the naive module of Figure 2a
