defaults:
  - standard
  - _self_

min_area: 0.35
flip: alternate
start_scale: 0.6
