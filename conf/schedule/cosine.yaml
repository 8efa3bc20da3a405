name: cosine
warmup_share: 0.05 # of the run
warmup_steps: 30 # at least this many, up to a quarter of the run
