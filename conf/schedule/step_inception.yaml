defaults:
  - step
  - _self_

factor: 0.94
every: 2
