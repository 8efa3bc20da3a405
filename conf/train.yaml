defaults:
  - shared/hydra
  - shared/training
  - model: googlenet
  - data: root
  - recipe: standard
  - recipe/${recipe}/${model}
  - _self_

hydra:
  help:
    header: |
      Train a network. The same command with the same output= continues an interrupted run.

        trainer model=googlenet data.root=photos/ epochs=30 batch_size=64 output=runs/photos

      model            googlenet, alexnet, inceptionv2, inceptionv3, torchvision (model.arch=resnet50)
      recipe           standard, paper or fast; sets the defaults marked *
      data             root (the data set at data.root), demo (drawn), imagenette (downloaded)
      data.root        class folders, ImageNet as downloaded, shards or a pack
      data.crop        input size in pixels; the model's own by default
      data.workers     decoding processes; one for each core by default
      data.names       a file of class names, one a line, for data with integer labels
      data.holdout     share held out when there is no validation split (0.1)
      data.max_unreadable  share of unreadable files past which the run stops (0.05)
      data.scan        true decodes every file before training starts
      epochs*          passes over the training set
      batch_size*      images in one update, over all devices
      accumulate       forward and backward passes that one batch is cut into, to save memory
      optimizer*       sgd or rmsprop, with optimizer.momentum and optimizer.weight_decay
      optimizer.lr     peak rate; by default the recipe's, scaled to batch_size
      schedule*        cosine, linear, step or plateau
      augment*         the crop and colour pipeline: standard, fast, alexnet, googlenet, inception
      loss.aux_weight* weight of each auxiliary head's loss; 0 builds no such head
      loss.label_smoothing*
      clip_norm*       largest gradient norm, or null
      average*         decay of a running average of the weights, or null
      seed             of the weights, order, crops and dropout
      init             fine-tune from a run folder, a weights file or pretrained:NAME
      freeze           true trains only the last layer of init
      folds, fold      leave fold number `fold` of `folds` out of training, as kfold does
      output           the run folder; a new one under runs/ by default
      save_minutes     time between checkpoints inside an epoch (5)
      device           auto, cpu, cuda or mps
      precision        auto, fp32, bf16 or fp16
      devices          processes on this host: every visible GPU, or 1 on CPU
      parallel         ddp, or split for AlexNet's towers on separate devices
      sync_batchnorm   true shares BatchNorm's statistics between GPUs
      gradient_exchange  fp32, or bf16 or fp16 to halve DDP's traffic
      compile          true or false; by default, on for long runs on a GPU
      deterministic    true makes GPU runs repeat bit for bit, more slowly
      json             true prints the result as JSON

      docs/models.md lists the model.* settings, docs/training.md those of the other groups.
