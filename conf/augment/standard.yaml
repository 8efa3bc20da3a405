crop: resized # a random area and aspect; or square, a fixed-size crop of the central square
min_area: 0.08
flip: random # alternate (each image flips every other epoch), none
interpolation: bilinear # nearest, bicubic, random
start_scale: 1.0 # below 1, early steps train on smaller crops, of 48 px or more
photometric: 0.0 # brightness, contrast and saturation vary by this share
pca_noise: 0.0 # sigma of AlexNet's colour noise
normalize: imagenet # symmetric (-1 to 1), mean (0-255 less the channel means), mean_image
