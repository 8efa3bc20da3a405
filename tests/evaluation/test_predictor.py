"""`trainer.load`: images in memory, features and the module."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torch import nn
from torch.nn.utils import prune

import trainer as package
from tests.photos import textured
from tests.runs import TINY
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.evaluation.classifier import Classifier, Inference
from trainer.evaluation.predictor import FEW_FILES
from trainer.system.errors import UserError
from trainer.system.hardware import choose_runtime


@pytest.fixture(scope="module")
def model(finished_run):
    return package.load(finished_run, device="cpu")


def probabilities(model, *images, **options):
    rows = []
    for prediction in model.predict(*images, **options):
        by_class = dict(zip(prediction["classes"], prediction["probabilities"], strict=True))
        rows.append([by_class[name] for name in model.classes])
    return torch.tensor(rows)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "P"])
def test_a_pillow_image_and_an_array_give_their_files_input(model, mode):
    image = Image.fromarray(np.dstack([textured(40, 60), textured(40, 60, 1)[..., 0]]))
    image.convert(mode).save("plain.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.convert(mode).save("turned.png", exif=exif)
    assert not model.preprocess("plain.png").equal(model.preprocess("turned.png"))
    for path in ("plain.png", "turned.png"):
        with Image.open(path) as opened:
            assert model.preprocess(opened).equal(model.preprocess(path))
            assert model.predict(opened) == model.predict(path)
    if mode != "P":
        array = np.asarray(image.convert(mode))
        assert model.preprocess(array).equal(model.preprocess("plain.png"))


def test_results_come_in_the_order_given(model, photos):
    paths = [photos / f"val/{name}/0.jpg" for name in ("red", "blue", "green", "red", "blue")]
    arrays = [np.asarray(Image.open(path)) for path in paths]
    mixed = [paths[0], arrays[1], [Image.fromarray(arrays[2]), str(paths[3])], arrays[4]]
    alone = torch.cat([model.features(path) for path in paths])
    assert not alone[0].allclose(alone[1])
    torch.testing.assert_close(model.features(*mixed, batch_size=2), alone)
    torch.testing.assert_close(model.features(np.stack(arrays)), alone)
    names = [prediction["path"] for prediction in model.predict(*mixed, batch_size=2)]
    assert names == [str(paths[0]), "", "", str(paths[3]), ""]
    torch.testing.assert_close(probabilities(model, mixed), probabilities(model, paths))


@pytest.mark.parametrize(
    "image",
    [np.zeros((40, 40, 3)), np.zeros((3, 40, 40), np.uint8), torch.zeros(3, 40, 40), b"", 5, []],
)
def test_anything_else_is_refused(model, image):
    with pytest.raises(UserError):
        model.predict(image)


def test_features_refuse_an_unreadable_file(model, photos):
    Path("bad.jpg").write_text("no")
    with pytest.raises(UserError, match=r"bad\.jpg"):
        model.features(photos / "val/red", "bad.jpg")


def test_the_module_is_the_network_that_predicts(finished_run, photos):
    model = package.load(finished_run, device="cpu")
    path = photos / "val/red/0.jpg"
    before = probabilities(model, path)
    layers = [layer for layer in model.module.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    called = set()
    for layer in layers:
        layer.register_forward_hook(lambda layer, *_: called.add(layer))
    logits = model.module(model.preprocess(path))
    assert called == set(layers)
    torch.testing.assert_close(logits.softmax(1), before)
    torch.testing.assert_close(layers[-1](model.features(path)), logits)
    logits[0, 0].backward()
    assert all(layer.weight.grad is not None for layer in layers)

    model.module.train()
    torch.testing.assert_close(probabilities(model, path), before)
    assert all(layer.training for layer in model.module.modules())
    prune.l1_unstructured(layers[0], "weight", 0.9)
    assert not probabilities(model, path).allclose(before)


PLUGIN = """
import trainer
from torch import nn

class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.head = nn.Conv2d(7, classes, 1)
        self.body = nn.Conv2d(3, 7, 8, 8)

    def forward(self, x):
        return self.head(self.body(x).relu()).mean((2, 3))

@trainer.register_model("head_first")
def head_first(classes):
    return Net(classes)
"""


def test_features_of_a_plugin_whose_head_comes_first_and_reads_a_grid(trainer, photos):
    Path("head_first.py").write_text(PLUGIN)
    words = "plugins=head_first.py", "model=head_first", "epochs=1", f"data.root={photos}"
    trainer(*TINY, *words, "output=run")
    model = package.load("run", device="cpu")
    images = photos / "val/red"
    expected = model.module.body(model.preprocess(images)).relu().mean((2, 3))
    torch.testing.assert_close(model.features(images), expected)


def test_features_of_a_timm_network_are_its_own_pre_logits(trainer, photos):
    pytest.importorskip("timm")
    words = "model=timm", "model.arch=test_convnext", "epochs=1", f"data.root={photos}"
    trainer(*TINY, *words, "output=run")
    model = package.load("run", device="cpu")
    images = photos / "val/red"
    grid = model.module.forward_features(model.preprocess(images))
    expected = model.module.forward_head(grid, pre_logits=True)
    torch.testing.assert_close(model.features(images), expected)


class Brighter(nn.Module):
    """Says whether the left or the right half is brighter."""

    def forward(self, images):
        return torch.stack([half.mean((1, 2, 3)) for half in images.chunk(2, 3)], 1) * 50


def test_members_count_equally_whatever_their_number_of_views():
    ramp = np.tile(np.arange(0, 240, 6, dtype=np.uint8), (40, 1))
    mirrored = Preprocessing.standard(32, "imagenet")
    unmirrored = replace(mirrored, mirrors=False)

    def right(*preprocessings):
        members = [Classifier(Brighter(), preprocessing) for preprocessing in preprocessings]
        [result] = Inference(members, choose_runtime("cpu", "fp32"), 10).run_in_memory([ramp])
        return float(result.log_probabilities.exp()[0, 1])

    expected = pytest.approx([0.5, 1, 0.75], abs=1e-4)
    assert [right(mirrored), right(unmirrored), right(mirrored, unmirrored)] == expected


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_tf32_is_off_only_while_predicting(finished_run, photos, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    model = package.load(finished_run, device="cuda")
    during = []
    model.module.register_forward_hook(lambda *_: during.append(torch.backends.cudnn.allow_tf32))
    model.predict(photos / "val/red/0.jpg")
    assert (during, torch.backends.cudnn.allow_tf32) == ([False], True)


def test_many_files_and_arrays_are_preprocessed_in_the_order_given(model, photos):
    paths = sorted(photos.rglob("*.jpg"))
    items = [*paths[:5], np.asarray(Image.open(paths[0])), *paths[5:]]
    assert len(paths) > FEW_FILES
    assert model.preprocess(items).equal(torch.cat([model.preprocess(item) for item in items]))
