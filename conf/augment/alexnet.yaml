# Sections 2 and 4.1 of the AlexNet paper.
defaults:
  - standard
  - _self_

crop: square
pca_noise: 0.1
normalize: mean_image
