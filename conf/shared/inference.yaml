# @package _global_
checkpoint: ???
output: null
batch_size: null
device: auto
precision: fp32
