from pathlib import Path

import pytest
import torch
import torchvision

from tests.photos import write_classes
from tests.runs import TINY, load
from trainer.system.errors import UserError

STILL = "epochs=1", "optimizer.lr=0", "output=tuned"


def changed(before, after):
    differ = (
        name for name in after if name not in before or not torch.equal(before[name], after[name])
    )
    return set(differ)


def weights_changed(before, after):
    return {name for name in changed(before, after) if name.endswith(("weight", "bias"))}


@pytest.fixture
def other_classes(tmp_path):
    write_classes(tmp_path / "set", ["x", "y", "z"], 5)
    return [word for word in TINY if "crop" not in word] + ["data.root=set"]


def test_heads_are_replaced_only_when_the_classes_differ(
    trainer, finished_run, photos, other_classes
):
    source = load(finished_run, "best.pt")["model"]
    trainer(*other_classes, f"init={finished_run}", *STILL)
    heads = {
        f"{prefix}fc.{kind}" for prefix in ("", "aux1.", "aux2.") for kind in ("weight", "bias")
    }
    assert weights_changed(source, load("tuned")["model"]) == heads
    trainer(*TINY, f"data.root={photos}", f"init={finished_run}", *STILL, "output=same")
    assert weights_changed(source, load("same")["model"]) == set()


def test_preprocessing_follows_the_weights_and_missing_aux_heads_start_fresh(
    trainer, photos, other_classes
):
    trainer(
        *TINY,
        "epochs=1",
        f"data.root={photos}",
        "loss.aux_weight=0",
        "augment.normalize=symmetric",
        "output=a",
    )
    trainer(*other_classes, "init=a", "epochs=1", "output=b")
    assert load("b")["preprocessing"] == load("a")["preprocessing"]
    assert "aux1.fc.weight" in load("b")["model"]
    assert load("b")["config"]["optimizer"]["lr"] < load("a")["config"]["optimizer"]["lr"]
    Path("a/best.pt").unlink()
    assert trainer(*other_classes, "init=a", "epochs=1", "output=b")["epochs"] == 1


@pytest.mark.parametrize("devices", [1, 2])
def test_freezing_keeps_the_backbone_and_its_statistics(trainer, finished_run, photos, devices):
    trainer(
        *TINY,
        f"data.root={photos}",
        f"init={finished_run}",
        "freeze=true",
        f"devices={devices}",
        "output=a",
    )
    assert changed(load(finished_run, "best.pt")["model"], load("a")["model"]) == {
        "fc.weight",
        "fc.bias",
    }


def test_any_other_mismatch_names_the_tensors(trainer, finished_run, other_classes):
    with pytest.raises(UserError, match=r"lacks conv1.conv.bias.*has extra conv1.bn.weight"):
        trainer(*other_classes, f"init={finished_run}", "model.norm=none")
    with pytest.raises(UserError, match=r"trained with model.activation=relu"):
        trainer(*other_classes, f"init={finished_run}", "model.activation=tanh")
    assert not Path("runs").exists()


def test_a_torchvision_network_with_aux_heads_from_a_foreign_file(trainer, other_classes):
    source = torchvision.models.googlenet(init_weights=False).state_dict()
    torch.save(
        {"state_dict": {f"module.{name}": each for name, each in source.items()}}, "a.pth.tar"
    )
    trainer(
        *other_classes,
        "model=torchvision",
        "model.arch=googlenet",
        "data.crop=32",
        "init=a.pth.tar",
        *STILL,
    )
    saved = load("tuned")
    assert {name.rsplit(".", 1)[0] for name in weights_changed(source, saved["model"])} == {
        "fc",
        "aux1.fc2",
        "aux2.fc2",
    }
    assert len(saved["progress"]["history"][0]["train_aux_losses"]) == 2
    torchvision.models.googlenet(num_classes=3, init_weights=False).load_state_dict(saved["model"])


def test_a_size_that_a_torchvision_network_cannot_take_is_refused(trainer, other_classes):
    with pytest.raises(UserError, match=r"alexnet cannot take data.crop=32"):
        trainer(*other_classes, "model=torchvision", "model.arch=alexnet", "data.crop=32")
