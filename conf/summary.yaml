defaults:
  - train
  - _self_

classes: 1000

hydra:
  help:
    header: |
      List each layer's output shape, parameters and multiply-adds. Needs no data.

        trainer summary model=googlenet recipe=paper

      model, recipe   as for train, with every model.* setting
      data.crop       input size in pixels; the model's own by default
      classes         width of the last layer (1000)
      json            true prints the result as JSON
