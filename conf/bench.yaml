defaults:
  - train
  - _self_

seconds: 5.0
