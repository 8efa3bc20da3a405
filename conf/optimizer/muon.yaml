# Muon for the convolutions. Dense layers, norms and biases take Nesterov SGD at optimizer.lr.
defaults:
  - nesterov
  - _self_

name: muon
muon_lr: auto
muon_decay: auto # from the length of the run; small and fixed with init=
