defaults:
  - shared/hydra
  - data: root
  - _self_

output: ???
short_side: 352
format: jpeg
quality: 90
shrink_val: false
