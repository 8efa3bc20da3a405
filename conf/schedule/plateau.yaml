# AlexNet's: a tenth of the rate when validation top-1 stops improving, three times.
name: plateau
warmup_share: 0.0
warmup_steps: 0
factor: 0.1
patience: 5 # epochs without a new best
cuts: 3
