# A straight line from the peak to 0.
name: linear
warmup_share: 0.05
warmup_steps: 30
