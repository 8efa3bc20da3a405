# The update of the AlexNet paper's section 5: v <- 0.9 v - 0.0005 lr w - lr g; w <- w + v.
defaults:
  - sgd
  - _self_

rate_in_momentum: true
