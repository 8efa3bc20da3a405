defaults:
  - shared/hydra
  - model: null
  - _self_

checkpoint: ???
output: ???

hydra:
  help:
    header: |
      Write a model for deployment, with its class names and preprocessing in the metadata.

        trainer export checkpoint=runs/photos output=model.onnx

      checkpoint   a run folder (its best.pt), a file or pretrained:NAME
      model        the network in a weights file from elsewhere (model.arch=resnet50)
      output       a .onnx file (needs the onnx extra) or a .safetensors file
      json         true prints the result as JSON
