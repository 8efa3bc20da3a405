defaults:
  - googlenet
  - _self_

normalize: symmetric
