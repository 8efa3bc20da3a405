"""A new head starts fitted, and that state is epoch 0."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import trainer as package
from tests.photos import snapshot, write, write_classes
from tests.runs import SMALL, assert_same_run, counted_images, load, metrics, stopped_at_pause
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.evaluation.ridge import Ridge
from trainer.models.build import build_model, model_config
from trainer.system.errors import UserError
from trainer.system.plugins import import_plugins
from trainer.weights.bundle import Weights
from trainer.weights.export import write_safetensors

HEADS = Path(__file__).with_name("unusual_heads.py")
PLUGINS = SMALL[-2]


@pytest.fixture
def tuning(backbone):
    write_classes(Path("set/train"), "wxyz", 8, seed=2)
    write_classes(Path("set/val"), "wxyz", 4, seed=3)
    return [*SMALL, f"init={backbone}", "data.root=set", "log=[]"]


def test_epochs_0_gives_an_ordinary_run(trainer, tuning, backbone):
    result = trainer(*tuning, "epochs=0", "output=run")
    assert (result["epochs"], result["best_epoch"], result["top1"]) == (0, 0, 100)
    before, after = load(backbone, "best.pt")["model"], load("run", "best.pt")["model"]
    assert all(after[name].equal(value) for name, value in before.items() if "head" not in name)
    trainer("export", "checkpoint=run", "output=a.safetensors", PLUGINS)
    scored = trainer("eval", "checkpoint=a.safetensors", "data.root=set", PLUGINS)
    assert scored["loss"] == pytest.approx(result["loss"])
    assert trainer(*tuning, "epochs=0", "output=run") == result
    (compared,) = trainer("compare", "runs=run", "output=curves.png")
    assert (compared["epochs"], compared["top1"], compared["images_per_second"]) == (0, 100, None)


def test_extending_or_stopping_at_epoch_0_changes_nothing(trainer, tuning):
    trainer(*tuning, "output=straight")
    assert [line["epoch"] for line in metrics("straight")] == [0, 1, 2]
    trainer(*tuning, "epochs=0", "output=extended")
    trainer("resume=extended", "epochs=2", PLUGINS)
    assert_same_run("straight", "extended")
    with stopped_at_pause(1):
        trainer(*tuning, "output=stopped")
    trainer(*tuning, "output=stopped")
    assert_same_run("straight", "stopped")


def test_epoch_0_competes_for_best_and_spends_no_patience(trainer, tuning):
    ruin = "optimizer=sgd", "optimizer.lr=1", "optimizer.weight_decay=1", "best_by=loss"
    result = trainer(*tuning, *ruin, "epochs=9", "patience=1", "output=run")
    losses = [line["val_loss"] for line in metrics("run")]
    assert result["best_epoch"] == load("run", "best.pt")["step"] == 0
    assert losses[1:-1] == sorted(losses[1:-1], reverse=True)
    assert len(losses) > 2


def test_inherited_heads_and_random_weights_have_no_fit(trainer, backbone, photos):
    words = *SMALL, f"data.root={photos}"
    trainer(*words, f"init={backbone}", "output=same")
    assert [line["epoch"] for line in metrics("same")] == [1, 2]
    trainer(*words, f"init={backbone}", "epochs=0", "output=copy")
    torch.testing.assert_close(load("copy")["model"], load(backbone, "best.pt")["model"])
    with pytest.raises(UserError, match="epochs=0"):
        trainer(*words, "epochs=0")


def test_two_ranks_start_from_the_same_head(trainer, tuning):
    trainer(*tuning, "epochs=0", "output=one")
    trainer(*tuning, "epochs=1", "devices=2", "keep=2", "output=two")
    torch.testing.assert_close(load("two", "epoch-0.pt")["model"], load("one")["model"])


def test_validation_images_have_no_part_in_the_head(trainer, tuning):
    trainer(*tuning, "epochs=0", "output=a")
    shutil.rmtree("set/val")
    write_classes(Path("set/val"), "zyxw", 2, seed=4)
    assert trainer(*tuning, "epochs=0", "output=b")["top1"] == 0
    torch.testing.assert_close(load("a")["model"], load("b")["model"], rtol=0, atol=0)


def test_a_lone_image_copies_and_a_damaged_file(trainer, tuning):
    for number in range(1, 8):
        Path(f"set/train/w/{number}.jpg").unlink()
    for path in list(Path("set/train").glob("*/*")):
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    write(Path("set/train/x/bad.jpg"), b"not a photo")
    assert trainer(*tuning, "epochs=0", "balance=true")["top1"] >= 90


def test_the_head_audit_and_neighbors_share_features_by_content(
    trainer, tuning, backbone, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    trainer(*tuning, "epochs=0")
    shutil.move("set/train/w/0.jpg", "set/train/x/moved.jpg")
    words = f"checkpoint={backbone}", "data.root=set", "data.workers=0", PLUGINS
    with counted_images() as seen:
        trainer("audit", *words)
        trainer("neighbors", *words, "images=set/train/y/1.jpg")
        assert not seen
        trainer("audit", *words, "data.crop=40")
        assert sum(seen) == 32


def test_a_cache_that_is_damaged_or_cannot_be_written_changes_nothing(trainer, tuning, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    expected = trainer(*tuning, "epochs=0")["loss"]
    (shard,) = Path("cache/trainer/features").glob("*/*.npy")
    shard.write_bytes(shard.read_bytes()[:200])
    assert trainer(*tuning, "epochs=0")["loss"] == expected
    before = snapshot(Path("set"))
    for place in (write(Path("a-file"), ""), Path("set/.cache")):
        monkeypatch.setenv("XDG_CACHE_HOME", str(place.absolute()))
        assert trainer(*tuning, "epochs=0")["loss"] == expected
    assert snapshot(Path("set")) == before


def random_weights(name, crop, **settings):
    model = model_config(name, size=crop, **settings)
    torch.manual_seed(0)
    tensors = build_model(model, 2, with_aux=False).state_dict()
    weights = Weights(model, tensors, ["a", "b"], Preprocessing.standard(crop, "imagenet"))
    write_safetensors(weights, Path("source.safetensors"))
    write_classes(Path("set/train"), "xyz", 6)
    write_classes(Path("set/val"), "xyz", 1, seed=1)
    return "init=source.safetensors", "data.root=set", "data.workers=0", "log=[]", "output=run"


@pytest.mark.parametrize(
    ("name", "crop", "settings"),
    [
        ("alexnet", 67, {}),
        ("googlenet", 32, {}),
        ("torchvision", 48, {"arch": "squeezenet1_1"}),  # a convolution, a ReLU and then the mean
        ("timm", 32, {"arch": "deit_tiny_distilled_patch16_224", "depth": 1}),  # two heads
        ("timm", 32, {"arch": "test_efficientnet"}),
        ("without_bias", 32, {}),
    ],
)
def test_each_kind_of_head_computes_the_ridge_of_its_features(trainer, name, crop, settings):
    import_plugins([str(HEADS)])
    trainer(*random_weights(name, crop, **settings), "epochs=0", f"plugins={HEADS}")
    predictor = package.load("run")
    paths = sorted(map(str, Path("set/train").glob("*/*")))
    features = np.asarray(predictor.features(paths))
    has_bias = name != "without_bias"
    head = Ridge(features, np.arange(18) // 6, 3, np.arange(18), has_bias=has_bias).head()
    got = predictor.module(predictor.preprocess(paths)).softmax(1)
    torch.testing.assert_close(got, head(features).softmax(1), atol=0.01, rtol=0)


def test_a_network_without_a_last_layer_still_fine_tunes(trainer):
    import_plugins([str(HEADS)])
    words = *random_weights("bare_matrix", 32), f"plugins={HEADS}"
    with pytest.raises(UserError, match="no head can be fitted"):
        trainer(*words, "epochs=0")
    trainer(*words, "epochs=1")
    assert [line["epoch"] for line in metrics("run")] == [1]
