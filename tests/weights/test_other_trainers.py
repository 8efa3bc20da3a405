"""Files of other trainers: the names and order of their classes, their prefixes and averages."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn
from torchvision.datasets import ImageFolder

import trainer as package
from tests.photos import encoded, write
from tests.runs import SMALL, load
from trainer.system.errors import UserError
from trainer.weights.sources import read_weights

PLUGIN = """
import trainer
from torch import nn

@trainer.register_model("brightness", size=16)
def brightness(classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes))
"""
WORDS = "checkpoint=theirs.pth", "plugins=plugin.py", "model=brightness", "data.workers=0"
NUMBERS = [str(number) for number in range(12)]


def trained_elsewhere(classes):
    """Grey photos, and weights that are right about them in ImageFolder's order of the classes."""
    write(Path("plugin.py"), PLUGIN)
    levels = {name: 20 * number for number, name in enumerate(classes)}
    for name, level in levels.items():
        write(
            Path(f"set/val/{name}/a.png"),
            encoded(torch.full((16, 16), level).byte().numpy(), "PNG"),
        )
    folder = ImageFolder("set/val")
    red = (torch.tensor([levels[name] for name in folder.classes]) / 255 - 0.485) / 0.229
    return {"2.weight": nn.functional.pad(red[:, None], (0, 2)), "2.bias": -(red**2) / 2}, folder


def top1(trainer, *words):
    return trainer("eval", *WORDS, "data.root=set", *words)["top1"]


@pytest.mark.parametrize("key", ["class_to_idx", "classes", "config.json"])
def test_names_come_from_the_file(trainer, key):
    tensors, folder = trained_elsewhere(NUMBERS)
    if key == "config.json":
        write(Path(key), json.dumps({"label_names": folder.classes}))
    torch.save({"state_dict": tensors, key: getattr(folder, key, None)}, "theirs.pth")
    assert top1(trainer) == 100


@pytest.mark.parametrize("classes", [NUMBERS, ["b1", "b2", "b10"], ["ash", "Elm", "oak"]])
def test_an_order_that_trainers_disagree_on_is_asked_for(trainer, classes):
    tensors, folder = trained_elsewhere(classes)
    torch.save(tensors, "theirs.pth")
    with pytest.raises(UserError, match=r"data\.names"):
        top1(trainer)
    write(Path("names.txt"), "\r\n".join(folder.classes))
    assert top1(trainer, "data.names=names.txt") == 100
    (answer,) = trainer("predict", *WORDS, "data.names=names.txt", f"images=set/val/{classes[2]}")
    assert answer["classes"][0] == classes[2]


@pytest.mark.parametrize("classes", [["oak", "ash", "elm"], NUMBERS[:10]])
def test_the_folders_name_the_outputs_where_the_order_is_sure(trainer, classes):
    torch.save(trained_elsewhere(classes)[0], "theirs.pth")
    assert top1(trainer) == 100
    with pytest.raises(UserError, match=r"names\.txt"):
        top1(trainer, f"data.names={write(Path('names.txt'), 'one')}")


@pytest.mark.parametrize("prefix", ["model.", "net.module.backbone."])
def test_a_prefix_that_all_keys_share_is_dropped(trainer, prefix):
    tensors, _ = trained_elsewhere("abc")
    torch.save({"state_dict": {prefix + key: each for key, each in tensors.items()}}, "theirs.pth")
    assert top1(trainer) == 100


def test_the_live_weights_can_be_asked_for(trainer):
    live, _ = trained_elsewhere("abcd")
    young = {key: torch.zeros_like(value) for key, value in live.items()}
    torch.save({"state_dict": live, "state_dict_ema": young}, "theirs.pth")
    assert (top1(trainer), top1(trainer, "weights=live")) == (25, 100)


def test_our_own_live_weights_are_in_last_pt(trainer, photos):
    trainer(*SMALL, f"data.root={photos}", "average=0.9", "output=run")
    module = package.load("run/last.pt", weights="live").module
    torch.testing.assert_close(module.state_dict(), load("run")["live_model"])
    with pytest.raises(UserError, match=r"last\.pt"):
        read_weights("run", which="live")


def test_neighbors_needs_no_classifier(trainer, backbone, photos):
    tensors = {key: each for key, each in load(backbone)["model"].items() if "head" not in key}
    torch.save(tensors, "bare.pth")
    query = f"{photos}/train/red/0.jpg"
    words = "checkpoint=bare.pth", *SMALL[-2:], f"data.root={photos}", f"images={query}"
    assert trainer("neighbors", *words, "data.workers=0")[0]["neighbors"][0]["path"] == query


def test_predict_refuses_outputs_that_overflow(trainer):
    tensors, _ = trained_elsewhere("abc")
    torch.save(tensors | {"2.weight": torch.full((3, 3), -3e38)}, "theirs.pth")
    with pytest.raises(UserError, match="not finite"):
        trainer("predict", *WORDS, "images=set")
