defaults:
  - shared/hydra
  - shared/inference
  - data: root
  - model: null
  - _self_

crops: 1
devices: null

hydra:
  help:
    header: |
      Score a checkpoint on a validation split: top-1, top-5 and the number of images.

        trainer eval checkpoint=runs/photos data.root=photos/ crops=10

      checkpoint   a run folder (its best.pt), a file or pretrained:NAME; [a,b] is an ensemble
      model        the network in a weights file from elsewhere (model.arch=resnet50)
      data         root (the data set at data.root), demo or imagenette; data.* as for train
      data.crop    test at another input size than the checkpoint's
      crops        views averaged for each image: 1, 10 or 144
      output       a folder for per-class accuracy, confusions and the worst mistakes
      batch_size   views in one forward pass
      device       auto, cpu, cuda or mps
      devices      processes on this host: every visible GPU, or 1 on CPU
      precision    fp32, so that a score reproduces; or auto, bf16, fp16
      json         true prints the result as JSON
