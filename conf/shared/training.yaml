# @package _global_
# Defaults of train, kfold and bench. The recipe and model together choose one file under recipe/,
# which sets the epochs, batch and rate and selects the optimizer, schedule and augmentation.
loss:
  aux_weight: 0.3
  label_smoothing: 0.0
batch_size: auto
accumulate: auto
clip_norm: null
average: null
seed: 0
init: null
freeze: false
freeze_batchnorm: auto
folds: null
fold: null
output: null
save_minutes: 5.0
device: auto
precision: auto
devices: null
parallel: ddp
sync_batchnorm: false
gradient_exchange: fp32
fused: auto
cuda_graph: auto
compile: auto
deterministic: false
