crop: resized # a random area and aspect; square (a window of the central square), whole
min_area: 0.08
flip: random # alternate (each image flips every other epoch), none, any (with quarter turns)
interpolation: auto # bilinear, nearest, bicubic, random
start_scale: 1.0 # below 1, early steps train on smaller crops, of 48 px or more
test_scale: 1.0 # above 1, validation and prediction take a larger crop than training
photometric: 0.0 # brightness, contrast and saturation vary by this share
pca_noise: 0.0 # sigma of AlexNet's colour noise
normalize: auto # imagenet, symmetric (-1 to 1), mean (0-255 less the channel means), mean_image
policy: none # trivial, or a registered augmentation
mixup: 0.0 # the alpha of its Beta distribution
cutmix: 0.0 # likewise
erase: 0.0 # the probability of random erasing
