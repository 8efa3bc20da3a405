# GoogLeNet's: 4% less every 8 epochs.
name: step
warmup_share: 0.0
warmup_steps: 0
factor: 0.96
every: 8
