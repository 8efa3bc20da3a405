defaults:
  - shared/hydra
  - shared/inference
  - data: root
  - model: null
  - _self_

images: ???
top: 6
code_bits: null

hydra:
  help:
    header: |
      Find the training images nearest to each query in the network's last hidden layer.

        trainer neighbors checkpoint=runs/photos data.root=photos/ images=cat.jpg output=near.png

      checkpoint   a run folder (its best.pt), a file or pretrained:NAME
      model        the network in a weights file from elsewhere (model.arch=resnet50)
      data         root (the data set at data.root), demo or imagenette; data.* as for train
      images       the queries: a file, a folder or a glob; or [a,b]
      top          neighbours for each query (6)
      code_bits    search binary codes of this length, such as 256, by Hamming distance
      output       also write a .png sheet or a .json file
      batch_size   images in one forward pass
      device       auto, cpu, cuda or mps
      precision    fp32, auto, bf16 or fp16
      json         true prints the result as JSON
