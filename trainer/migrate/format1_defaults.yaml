# The defaults of version 0.1.0, which wrote format 1. Never change this file.
# A group's values replace the shared ones, and a recipe's settings replace both.
shared: {precision: auto, model.name: googlenet, model.size: 224, model.dropout: 0.4, model.conv: auto,
  model.init: he, model.activation: relu, model.norm: batch, model.lrn_alpha: 2.0e-05, model.pool: max,
  model.pool_overlap: true, model.towers: two, model.bottleneck: true, model.factorize: true,
  model.arch: null, data.holdout: 0.1, augment.crop: resized, augment.min_area: 0.08, augment.flip: random,
  augment.interpolation: bilinear, augment.start_scale: 1.0, augment.photometric: 0.0, augment.pca_noise: 0.0,
  augment.normalize: imagenet, optimizer.name: sgd, optimizer.momentum: 0.9, optimizer.weight_decay: 0.0005,
  optimizer.decay_norms_and_biases: true, optimizer.nesterov: false, optimizer.rate_in_momentum: false,
  optimizer.rho: 0.9, optimizer.eps: 1.0, schedule.name: cosine, schedule.warmup_share: 0.05,
  schedule.warmup_steps: 30, schedule.factor: 1.0, schedule.every: 1, schedule.patience: 1,
  schedule.cuts: 0, loss.aux_weight: 0.3, loss.label_smoothing: 0.0, accumulate: 1, clip_norm: null,
  average: null, seed: 0, init: null, freeze: false, folds: null, fold: null, sync_batchnorm: false,
  gradient_exchange: fp32}
groups:
  optimizer/nesterov: {optimizer.decay_norms_and_biases: false, optimizer.nesterov: true}
  optimizer/rmsprop: {optimizer.name: rmsprop}
  optimizer/rmsprop_inception: {optimizer.name: rmsprop, optimizer.weight_decay: 4.0e-05,
    optimizer.decay_norms_and_biases: false}
  optimizer/sgd: {}
  optimizer/sgd_alexnet: {optimizer.rate_in_momentum: true}
  optimizer/sgd_caffe: {optimizer.weight_decay: 0.0002, optimizer.decay_norms_and_biases: false,
    optimizer.rate_in_momentum: true}
  optimizer/sgd_inception: {optimizer.weight_decay: 4.0e-05, optimizer.decay_norms_and_biases: false,
    optimizer.rate_in_momentum: true}
  schedule/cosine: {}
  schedule/linear: {schedule.name: linear}
  schedule/plateau: {schedule.name: plateau, schedule.warmup_share: 0.0, schedule.warmup_steps: 0,
    schedule.factor: 0.1, schedule.patience: 5, schedule.cuts: 3}
  schedule/step: {schedule.name: step, schedule.warmup_share: 0.0, schedule.warmup_steps: 0,
    schedule.factor: 0.96, schedule.every: 8}
  schedule/step_inception: {schedule.name: step, schedule.warmup_share: 0.0, schedule.warmup_steps: 0,
    schedule.factor: 0.94, schedule.every: 2}
  augment/alexnet: {augment.crop: square, augment.pca_noise: 0.1, augment.normalize: mean_image}
  augment/fast: {augment.min_area: 0.35, augment.flip: alternate, augment.start_scale: 0.6}
  augment/googlenet: {augment.interpolation: random, augment.photometric: 0.5, augment.normalize: mean}
  augment/inception: {augment.interpolation: random, augment.photometric: 0.5, augment.normalize: symmetric}
  augment/standard: {}
  model/alexnet: {model.name: alexnet, model.dropout: 0.5, model.norm: lrn, model.lrn_alpha: 0.0001}
  model/googlenet: {}
  model/inceptionv2: {model.name: inceptionv2, model.dropout: 0.0, model.lrn_alpha: 0.0001}
  model/inceptionv3: {model.name: inceptionv3, model.size: 299, model.dropout: 0.2, model.lrn_alpha: 0.0001}
  model/torchvision: {model.name: torchvision, model.dropout: 0.0, model.lrn_alpha: 0.0001}
recipes:
  fast/alexnet:
    optimizer: nesterov
    schedule: linear
    augment: fast
    settings: {model.norm: batch, model.init: small, loss.label_smoothing: 0.1, epochs: 54,
      recipe.batch_size: 128, recipe.lr: 0.01}
  fast/googlenet:
    optimizer: nesterov
    schedule: linear
    augment: fast
    settings: {model.init: small, model.dropout: 0.0, loss.label_smoothing: 0.1, epochs: 36,
      recipe.batch_size: 256, recipe.lr: 0.06}
  fast/inceptionv2:
    optimizer: nesterov
    schedule: linear
    augment: fast
    settings: {model.init: small, model.dropout: 0.0, loss.label_smoothing: 0.1, epochs: 36,
      recipe.batch_size: 256, recipe.lr: 0.06}
  fast/inceptionv3:
    optimizer: nesterov
    schedule: linear
    augment: fast
    settings: {model.init: small, loss.label_smoothing: 0.1, epochs: 60, recipe.batch_size: 256,
      recipe.lr: 0.045}
  fast/torchvision:
    optimizer: nesterov
    schedule: linear
    augment: fast
    settings: {loss.label_smoothing: 0.1, epochs: 54, recipe.batch_size: 256, recipe.lr: 0.1}
  paper/alexnet:
    optimizer: sgd_alexnet
    schedule: plateau
    augment: alexnet
    settings: {model.init: authors, model.lrn_alpha: 2.0e-05, epochs: 90, recipe.batch_size: 128,
      recipe.lr: 0.01}
  paper/googlenet:
    optimizer: sgd_caffe
    schedule: step
    augment: googlenet
    settings: {model.norm: lrn, model.init: caffe, epochs: 250, average: 0.9999, recipe.batch_size: 32,
      recipe.lr: 0.01}
  paper/inceptionv2:
    optimizer: sgd_inception
    schedule: step_inception
    augment: inception
    settings: {epochs: 100, average: 0.9999, recipe.batch_size: 32, recipe.lr: 0.045}
  paper/inceptionv3:
    optimizer: rmsprop_inception
    schedule: step_inception
    augment: inception
    settings: {loss.aux_weight: 0.4, loss.label_smoothing: 0.1, epochs: 100, clip_norm: 2.0,
      average: 0.9999, recipe.batch_size: 32, recipe.lr: 0.045}
  standard/alexnet:
    optimizer: sgd
    schedule: cosine
    augment: standard
    settings: {epochs: 90, recipe.batch_size: 128, recipe.lr: 0.01}
  standard/googlenet:
    optimizer: sgd
    schedule: cosine
    augment: standard
    settings: {epochs: 60, recipe.batch_size: 256, recipe.lr: 0.06}
  standard/inceptionv2:
    optimizer: sgd
    schedule: cosine
    augment: standard
    settings: {epochs: 60, recipe.batch_size: 256, recipe.lr: 0.06}
  standard/inceptionv3:
    optimizer: sgd
    schedule: cosine
    augment: standard
    settings: {epochs: 100, recipe.batch_size: 256, recipe.lr: 0.045}
  standard/torchvision:
    optimizer: sgd
    schedule: cosine
    augment: standard
    settings: {epochs: 90, recipe.batch_size: 256, recipe.lr: 0.1}
