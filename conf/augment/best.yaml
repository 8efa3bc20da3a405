defaults:
  - standard
  - _self_

flip: alternate
start_scale: 0.6
photometric: 0.3
