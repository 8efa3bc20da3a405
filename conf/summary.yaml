defaults:
  - train
  - _self_

classes: 1000
