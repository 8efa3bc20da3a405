name: torchvision
size: 224
arch: null # any classifier of torchvision.models, such as resnet50
