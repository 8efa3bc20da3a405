from pathlib import Path

import pytest
import torch
import torchvision

from tests.photos import write_classes
from tests.runs import SMALL, TINY, load, settings
from trainer.config.compose import compose
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.models.anatomy import head_parameters
from trainer.models.build import build_model, create_model, meta_model, model_config
from trainer.system.errors import UserError
from trainer.training.defaults import Hardware
from trainer.training.finetune import inherited, with_source
from trainer.training.plan import resolve
from trainer.weights.bundle import Weights
from trainer.weights.export import write_safetensors
from trainer.weights.sources import read_weights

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


def test_auxiliary_heads_are_no_part_of_the_head_that_a_frozen_network_trains():
    config = model_config("googlenet")
    model = meta_model(config, 3, with_aux=True)
    assert list(map(id, head_parameters(config, model))) == list(map(id, model.fc.parameters()))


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
def test_freezing_keeps_the_backbone_and_its_statistics(trainer, photos, devices):
    trainer(*SMALL, f"data.root={photos}", "output=source")
    words = "init=source", "freeze=true", f"devices={devices}", "output=a"
    trainer(*SMALL, f"data.root={photos}", *words)
    head = {"head.weight", "head.bias"}
    assert changed(load("source", "best.pt")["model"], load("a")["model"]) == head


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
    assert len(saved["progress"]["history"][-1]["train_aux_losses"]) == 2
    torchvision.models.googlenet(num_classes=3, init_weights=False).load_state_dict(saved["model"])


def test_a_size_that_a_torchvision_network_cannot_take_is_refused(trainer, other_classes):
    with pytest.raises(UserError, match=r"alexnet cannot take data.crop=32"):
        trainer(*other_classes, "model=torchvision", "model.arch=alexnet", "data.crop=32")


def tuning(*words, images=100_000):
    config, source = with_source(settings(*words))
    return resolve(config, images, source, Hardware(1, 1 << 36))


def test_init_implies_its_network_and_that_networks_recipe():
    model = model_config("inceptionv2", activation="tanh", dropout=0.3)
    tensors = build_model(model, 2, with_aux=False).state_dict()
    preprocessing = Preprocessing.standard(32, "imagenet")
    write_safetensors(Weights(model, tensors, ["x", "y"], preprocessing), Path("a.safetensors"))
    spelled_out = tuning("init=a.safetensors", "model=inceptionv2", "model.activation=tanh")
    assert tuning("init=a.safetensors") == spelled_out
    assert tuning("init=a.safetensors", "model.dropout=0.1", "epochs=3").model.dropout == 0.1
    typed = tuning("init=a.safetensors", "model=googlenet").model
    with pytest.raises(UserError, match=r"\(model=inceptionv2\) does not fit"):
        inherited(read_weights("a.safetensors"), "a.safetensors", typed, ["x", "y"], False)


def test_a_file_that_names_no_network_may_hold_the_default_one(finished_run):
    torch.save(load(finished_run)["model"], "ours.pth")
    assert tuning("init=ours.pth").model.name == "googlenet"
    torch.save({"weight": torch.zeros(1)}, "other.pth")
    with pytest.raises(UserError, match="does not say which network"):
        tuning("init=other.pth")


@pytest.mark.parametrize(
    ("arch", "words", "name", "lr"),
    [
        ("test_resnet", [], "adamw", 2e-4),
        ("test_vit", [], "adamw", 2e-4),
        ("test_vit", ["freeze=true"], "adamw", 1e-3),
        ("test_vit", ["optimizer.lr=0.02"], "adamw", 0.02),
        ("test_resnet", ["optimizer=sgd"], "sgd", 0.05),
        ("squeezenet1_1", [], "adamw", 2e-4),
        ("squeezenet1_1", ["optimizer.lr=0.02"], "sgd", 0.02),
        ("squeezenet1_1", ["recipe=fast", "optimizer.muon_lr=0.01"], "muon", None),
    ],
)
def test_the_optimizer_suits_the_weights_unless_it_is_given(arch, words, name, lr):
    library = "timm" if arch.startswith("test") else "torchvision"
    shapes = create_model(library, arch=arch).state_dict()
    tensors = {key: torch.full_like(value, 0.04) for key, value in shapes.items()}
    torch.save({"arch": arch, "state_dict": tensors}, "a.pth")
    config = tuning("init=a.pth", *words)
    assert (config.model.name, config.model.arch, config.optimizer.name) == (library, arch, name)
    assert lr in (None, config.optimizer.lr)


def test_a_small_set_keeps_the_statistics_and_moves_early_layers_less(trainer, backbone, photos):
    words = *SMALL, f"init={backbone}", f"data.root={photos}", "epochs=1", "batch_size=24"
    trainer(*words, "optimizer.weight_decay=0", "output=run")
    before, saved = load(backbone, "best.pt")["model"], load("run")
    assert not [name for name in changed(before, saved["model"]) if "running" in name]

    def moved(name):  # Adam's first step is its rate
        return float((saved["model"][name] - before[name]).abs().max()) / saved["rate"]

    assert (moved("body.0.weight"), moved("head.bias")) == pytest.approx((0.6**4, 1), rel=0.02)
    for config in (tuning(*words), tuning(*words, "optimizer.lr=0.01", images=24)):
        assert (config.freeze_batchnorm, config.optimizer.layer_decay) == (False, 1)


def test_a_chosen_filter_is_used_for_scoring_too(trainer, photos):
    words = *SMALL, f"data.root={photos}"
    trainer(*words, "augment.interpolation=bicubic", "output=first")
    for chosen, expected in (((), "bicubic"), (("augment.interpolation=nearest",), "nearest")):
        trainer(*words, "init=first", *chosen, f"output={expected}")
        assert load(expected)["preprocessing"]["interpolation"] == expected


def test_in_a_fine_tuning_sweep_one_job_that_uses_a_setting_is_enough(finished_run):
    words = [f"init={finished_run}", "optimizer.eps=1e-6"]
    configs = compose("train", ["--multirun", *words, "optimizer=sgd,adamw"])
    assert [with_source(each)[0].optimizer.name for each in configs] == ["sgd", "adamw"]
    with pytest.raises(UserError, match="has no effect"):
        with_source(settings(*words, "optimizer=sgd"))


def test_on_a_small_set_a_deeper_network_gets_a_lower_rate():
    shapes = create_model("torchvision", arch="resnet34").state_dict()
    tensors = {key: torch.full_like(value, 0.37) for key, value in shapes.items()}
    torch.save({"arch": "resnet34", "state_dict": tensors}, "a.pth")
    assert tuning("init=a.pth", images=1000).optimizer.lr == 7e-4  # 0.07 x 0.37 over 37 layers
