import json
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch

from tests.runs import TINY
from trainer.system.errors import UserError
from trainer.weights import export

# What a deployment does, with nothing but the file.
DEPLOYED = """
import json, sys
sys.modules["trainer"] = sys.modules["torch"] = None
import numpy as np, onnxruntime
from PIL import Image
session = onnxruntime.InferenceSession(sys.argv[1])
texts = session.get_modelmeta().custom_metadata_map
meta = {key: json.loads(value) for key, value in texts.items()}
steps, batch = meta["preprocessing"], []
for path in sys.argv[2:]:
    image = Image.open(path).convert("RGB")
    size = [int(steps["resize"] * side / min(image.size)) for side in image.size]
    left, top = (round((side - steps["crop"]) / 2) for side in size)
    pixels = np.asarray(image.resize(size, Image.BILINEAR))[top:, left:]
    pixels = pixels[: steps["crop"], : steps["crop"]]
    batch.append(((pixels - np.array(steps["mean"])) / steps["std"]).transpose(2, 0, 1))
odds = np.exp(session.run(None, {"images": np.array(batch, np.float32)})[0].astype(float))
print(json.dumps([dict(zip(meta["classes"], row / row.sum())) for row in odds]))
"""


@pytest.mark.parametrize("words", ["model=googlenet", "model=alexnet recipe=paper data.crop=64"])
def test_exports_give_predicts_answers(trainer, photos, words):
    trainer(*TINY, "epochs=1", *words.split(), f"data.root={photos}", "output=run")
    images = sorted(photos.glob("val/*/[01].jpg"))
    asked = f"images={photos}/val/*/[01].jpg"
    expected = trainer("predict", "checkpoint=run", asked)
    for name in ("a.onnx", "a.safetensors"):
        trainer("export", "checkpoint=run", f"output={name}")
    assert trainer("predict", "checkpoint=a.safetensors", asked) == expected
    assert not [name for name in safetensors.torch.load_file("a.safetensors") if "aux" in name]
    printed = subprocess.check_output([sys.executable, "-c", DEPLOYED, "a.onnx", *images])
    for got, each in zip(json.loads(printed), expected, strict=True):
        assert [got[name] for name in each["classes"]] == pytest.approx(
            each["probabilities"], abs=1e-3
        )
    assert b"site-packages" not in Path("a.onnx").read_bytes()


def test_a_file_that_disagrees_with_pytorch_is_not_written(trainer, finished_run, monkeypatch):
    def wrong(model):
        model.fc.bias += 1
        return model

    monkeypatch.setattr(export, "layer_by_layer", wrong)
    with pytest.raises(UserError, match="differ from PyTorch's by 1"):
        trainer("export", f"checkpoint={finished_run}", "output=a.onnx")
    assert not list(Path().iterdir())
