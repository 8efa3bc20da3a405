"""Features and input gradients from a trained run.

python examples/features.py runs/photos cat.jpg
"""

import sys

from PIL import Image

import trainer

model = trainer.load(sys.argv[1])
image = Image.open(sys.argv[2])

features = model.features(image)
print(f"features: {tuple(features.shape)}")

# The gradient of the best class's logit says which pixels that answer depends on.
inputs = model.preprocess(image).requires_grad_()
logits = model.module(inputs)[0]
logits.max().backward()
saliency = inputs.grad[0].abs().amax(0)
print(f"class: {model.classes[logits.argmax()]}")
print(f"saliency: {tuple(saliency.shape)}, largest {saliency.max():.3g}")
