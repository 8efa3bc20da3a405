# @package _global_
# Hydra composes the settings and nothing else: the commands make their own folders and logs.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${oc.env:TRAINER_SWEEP_FOLDER}

json: false
