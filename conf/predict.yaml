defaults:
  - shared/hydra
  - shared/inference
  - model: null
  - _self_

images: ???
crops: 1
top: 5

hydra:
  help:
    header: |
      Name the most likely classes of each image.

        trainer predict checkpoint=runs/photos images=photos/ output=labels.csv

      checkpoint   a run folder (its best.pt), a file or pretrained:NAME; [a,b] is an ensemble
      model        the network in a weights file from elsewhere (model.arch=resnet50)
      images       a file, a folder or a glob; or [a,b]
      crops        views averaged for each image: 1, 10 or 144
      top          classes to list for each image (5)
      output       also write a .csv or .json file, or a captioned .png sheet
      batch_size   views in one forward pass
      device       auto, cpu, cuda or mps
      precision    fp32, auto, bf16 or fp16
      json         true prints the result as JSON
