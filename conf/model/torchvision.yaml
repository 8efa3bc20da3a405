name: torchvision
size: auto
arch: null # any classifier of torchvision.models, such as resnet50
