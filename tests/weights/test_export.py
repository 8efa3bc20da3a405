import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
import safetensors.torch

from tests.photos import write, write_classes
from tests.runs import SMALL, TINY
from trainer.system.errors import UserError
from trainer.weights import export
from trainer.weights.sources import read_weights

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


@pytest.mark.parametrize(
    "words",
    ["model=googlenet", "model=alexnet recipe=paper data.crop=64 model.std=[0.01,0.02,0.01]"],
)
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
    export.check_destination(Path("a.onnx"))


@pytest.fixture(scope="module")
def small_run(private_cache, trainer, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    trainer(*SMALL, f"data.root={photos}", f"output={folder}")
    return folder


def test_a_file_that_disagrees_with_pytorch_is_not_written(trainer, small_run, monkeypatch):
    def wrong(model):
        model.head.bias += 1
        return model

    monkeypatch.setattr(export, "layer_by_layer", wrong)
    with pytest.raises(UserError, match="differ from PyTorch's by 1"):
        trainer("export", f"checkpoint={small_run}", "output=a.onnx")
    assert not list(Path().iterdir())


def test_only_our_own_onnx_file_is_replaced(trainer, small_run):
    def onnx_file(name, producer, **metadata):
        model = onnx.ModelProto(producer_name=producer)
        onnx.helper.set_model_props(model, metadata)
        return write(Path(name), model.SerializeToString())

    export.check_destination(onnx_file("ours.onnx", "pytorch", trainer_format="1"))
    trainer("export", f"checkpoint={small_run}", "output=ours.safetensors")
    for path in (
        onnx_file("theirs.onnx", "pytorch"),
        onnx_file("quantised.ONNX", "onnx.quantize", trainer_format="1"),
        write(Path("notes.onnx"), "trainer_format"),
        Path("ours.safetensors"),
    ):
        before = path.read_bytes()
        with pytest.raises(UserError, match=path.name):
            trainer("export", f"checkpoint={small_run}", f"output={path}")
        assert path.read_bytes() == before


@pytest.mark.parametrize("new", [{}, {"whole": True}, {"mirrors": False}, {"white_level": 1023}])
def test_an_export_keeps_its_whole_preprocessing(finished_run, new):
    weights = read_weights(str(finished_run))
    weights = replace(weights, preprocessing=replace(weights.preprocessing, **new))
    export.write_safetensors(weights, Path("a.safetensors"))
    exported = read_weights("a.safetensors")
    assert exported.preprocessing.as_dict() == weights.preprocessing.as_dict()
    assert (exported.model, exported.data_record) == (weights.model, weights.data_record)
    with safetensors.safe_open("a.safetensors", "pt") as file:
        assert file.metadata()["trainer_format"] == "3"


def test_an_export_knows_its_held_out_images_but_not_their_names(trainer):
    write_classes(Path("secret_folder"), ["x", "y"], 10)
    for path in list(Path("secret_folder").glob("*/*.jpg")):
        path.rename(path.with_stem(f"secret_name{path.stem}"))
    trainer(*SMALL, "epochs=1", "data.root=secret_folder", "output=run")
    trainer("export", "checkpoint=run", "output=a.safetensors")
    assert b"secret" not in Path("a.safetensors").read_bytes()
    scores = trainer("eval", "checkpoint=a.safetensors", "data.root=secret_folder")
    assert scores["images"] == 2


# One process trains, exports and predicts, and also reads the newer export that it is given.
RELEASED = """
import sys
from trainer import cli
photos, *tiny = sys.argv[1:]
for words in (
    [*tiny, "epochs=1", f"data.root={photos}", "output=old"],
    ["export", "checkpoint=old", "output=old.safetensors"],
    ["predict", "checkpoint=old", f"images={photos}/val"],
):
    cli.run([*words, "json=true"])
"""


def test_a_released_versions_run_and_export_give_its_own_answers(trainer, each_release, photos):
    expected = json.loads(each_release.python(RELEASED, photos, *TINY).splitlines()[-1])
    for name in ("old", "old.safetensors"):
        got = trainer("predict", f"checkpoint={name}", f"images={photos}/val")
        for row, wanted in zip(got, expected, strict=True):
            assert row["classes"] == wanted["classes"]
            assert row["probabilities"] == pytest.approx(wanted["probabilities"], abs=1e-6)
