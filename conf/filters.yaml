defaults:
  - shared/hydra
  - model: null
  - _self_

checkpoint: ???
output: filters.png

hydra:
  help:
    header: |
      Draw the first layer's kernels, and say how colour-selective each tower is.

        trainer filters checkpoint=runs/photos output=filters.png

      checkpoint   a run folder (its best.pt), a file or pretrained:NAME
      model        the network in a weights file from elsewhere (model.arch=resnet50)
      output       the .png file to write
      json         true prints the result as JSON
