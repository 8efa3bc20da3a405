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
  help:
    app_name: trainer
    footer: |
      Commands: train (the default), eval, predict, pack, kfold, summary, filters, neighbors,
      export, bench. Each has its own --help. Add `--cfg job` to see every value without running,
      or --multirun to sweep, as in seed=0,1,2.
    template: |
      ${hydra.help.header}
      ${hydra.help.footer}

json: false
