# fast.ai's ten ImageNet classes at 320 pixels, downloaded into the user's cache folder.
defaults:
  - root
  - _self_

name: imagenette
