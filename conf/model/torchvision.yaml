name: torchvision
size: 224
arch: null # any classifier of torchvision.models, such as resnet50
mean: null # by default, that of the weights or of augment.normalize
std: null
