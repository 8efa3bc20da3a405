# Section 6 of the GoogLeNet paper.
defaults:
  - standard
  - _self_

interpolation: random
photometric: 0.5
normalize: mean
