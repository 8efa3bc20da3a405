"""The loader in a plain PyTorch loop.

python examples/own_loop.py photos/
"""

import sys

import torch
import torch.nn.functional as F

import trainer

data = {"root": sys.argv[1], "crop": 64}
train = trainer.loader(data=data, batch_size=16, split="train")
val = trainer.loader(data=data, batch_size=16, split="val")

model = trainer.create_model("googlenet", classes=len(train.classes)).to(train.device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

for epoch in range(1, 3):
    model.train()
    for images, labels in train:  # each pass has a new order and new crops
        loss = F.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    model.eval()
    with torch.no_grad():
        correct = torch.cat([model(images).argmax(1) == labels for images, labels in val])
    print(f"epoch {epoch}: top-1 {correct.float().mean():.1%} of {len(correct)} images")
