"""Classifies photos with an exported model, as `trainer predict` does. It needs no PyTorch.

python onnx_predict.py model.onnx cat.jpg dog.png
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def upright_rgb(path, steps):
    image = ImageOps.exif_transpose(Image.open(path))  # phones store photos on their side
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, and not scale it
        levels = 255 * np.asarray(image, np.float32) / steps.get("white_level", 65535)
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    ground = steps.get("alpha", "white")
    if image.has_transparency_data and ground != "ignore":
        image = Image.alpha_composite(Image.new("RGBA", image.size, ground), image.convert("RGBA"))
    return image.convert("RGB")


def prepared(path, steps):
    image, crop = upright_rgb(path, steps), steps["crop"]
    method = Image.Resampling[steps["interpolation"].upper()]
    if steps.get("whole"):
        image = image.resize((crop, crop), method)
    else:
        size = [int(steps["resize"] * side / min(image.size)) for side in image.size]
        left, top = (round((side - crop) / 2) for side in size)
        image = image.resize(size, method).crop((left, top, left + crop, top + crop))
    pixels = (np.asarray(image) - np.array(steps["mean"])) / steps["std"]
    return pixels.transpose(2, 0, 1).astype(np.float32)


session = onnxruntime.InferenceSession(sys.argv[1])
metadata = session.get_modelmeta().custom_metadata_map
steps, names = json.loads(metadata["preprocessing"]), json.loads(metadata["names"])
for path in sys.argv[2:]:
    logits = session.run(None, {"images": prepared(path, steps)[None]})[0][0]
    odds = np.exp(logits - logits.max())
    print(f"{odds.max() / odds.sum():.2%}\t{names[odds.argmax()]}\t{path}")
