import random
from pathlib import Path

import pytest
import torch

import trainer as api
from tests.photos import write_classes
from tests.runs import TINY, assert_same_run, load, settings, stopped_at_pause
from trainer.models.anatomy import feature_layer, first_kernels
from trainer.models.build import check_crop, model_config, restored
from trainer.models.registry import MODELS
from trainer.system.errors import UserError
from trainer.system.plugins import import_plugins
from trainer.training.crop_sizes import with_possible_crops
from trainer.weights.sources import read_weights

PLUGIN = str(Path(__file__).with_name("awkward_networks.py"))
AWKWARD = [*TINY, f"plugins={PLUGIN}", "model=awkward", "model.width=6", "model.gain=2.0"]


@pytest.fixture(scope="module", autouse=True)
def registered():
    import_plugins([PLUGIN])


@pytest.fixture(scope="module")
def awkward_run(registered, private_cache, trainer, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    trainer(*AWKWARD, f"data.root={photos}", f"output={folder}")
    return folder


def test_a_stopped_run_resumes_exactly(trainer, photos, awkward_run):
    words = *AWKWARD, f"data.root={photos}", "output=run"
    with stopped_at_pause(2):
        trainer(*words)
    trainer(*words)
    assert_same_run(awkward_run, "run")


def test_loading_gives_the_users_own_network_and_draws_nothing(awkward_run):
    expected = MODELS["awkward"].builder(3, width=6, gain=2.0).eval()
    expected.load_state_dict(load(awkward_run, "best.pt")["model"])
    images = torch.randn(2, 3, 32, 32)
    before = torch.get_rng_state(), random.getstate()
    weights = read_weights(str(awkward_run))
    weights.check("run")
    model = restored(weights.model, 3, weights.tensors)
    assert feature_layer(weights.model) == "head"
    assert torch.equal(before[0], torch.get_rng_state()) and before[1] == random.getstate()
    assert torch.equal(model(images), expected(images))
    assert torch.equal(first_kernels(weights.model, weights.tensors), expected.module.weight)


def test_exports_and_wrapped_state_dicts_predict_as_the_run_does(trainer, photos, awkward_run):
    images = f"images={photos}/val/red"
    expected = trainer("predict", f"checkpoint={awkward_run}", images)
    trainer("export", f"checkpoint={awkward_run}", "output=a.safetensors")
    assert trainer("predict", "checkpoint=a.safetensors", images) == expected
    exported = trainer("export", f"checkpoint={awkward_run}", "output=a.onnx")
    assert exported["largest_difference"] < 1e-4
    tensors = load(awkward_run, "best.pt")["model"]
    torch.save({f"module.{name}": value for name, value in tensors.items()}, "ddp.pth")
    bare = trainer("predict", "checkpoint=ddp.pth", *AWKWARD[-3:], images)
    assert [row["probabilities"] for row in bare] == [row["probabilities"] for row in expected]


def test_fine_tuning_finds_the_network_its_options_and_its_head(trainer, awkward_run):
    write_classes(Path("set"), ["x", "y"], 6)
    trainer(*TINY, "data.root=set", f"init={awkward_run}", "freeze=true", "output=tuned")
    source, tuned = load(awkward_run, "best.pt"), load("tuned")
    assert tuned["config"]["model"]["options"] == {"width": 6, "gain": 2.0}
    assert tuned["model"]["head.weight"].shape == (2, 24)
    for name, value in source["model"].items():
        assert torch.equal(value, tuned["model"][name]) != name.startswith("head")


def test_a_checkpoint_names_the_model_that_it_lacks(awkward_run, monkeypatch):
    monkeypatch.delitem(MODELS.entries, "awkward")
    with pytest.raises(UserError, match=r"needs the model 'awkward'.*plugins="):
        api.load(awkward_run)


def test_a_network_of_one_size_without_a_convolution(trainer):
    summary = trainer("summary", "model=flat", "data.crop=20", "classes=5")
    assert summary["multiply_adds"] == 1200 * 8 + 8 * 5
    assert summary["parameters"] == summary["multiply_adds"] + 8 + 5
    config = model_config("flat", size=20)
    assert feature_layer(config) == "3"
    with pytest.raises(UserError, match=r"cannot take data.crop=24.*use data.crop=20"):
        check_crop(config, 24)
    with pytest.raises(UserError, match="no first convolution"):
        first_kernels(config, api.create_model("flat", size=20).state_dict())


def test_crops_grow_only_where_the_network_takes_them():
    def start_scale(*words):
        config = settings("recipe=fast", "data.crop=96", *words)
        return with_possible_crops(config).augment.start_scale

    assert start_scale("model=awkward") < 1
    assert start_scale("model=flat") == 1
    assert start_scale("model=flat", "augment.start_scale=0.5") == 1


def test_a_wrong_number_of_channels_is_not_blamed_on_the_crop():
    api.register_model("grey")(lambda classes: torch.nn.Conv2d(1, classes, 3))
    with pytest.raises(UserError, match="channels") as error:
        check_crop(model_config("grey"), 32)
    assert error.value.advice is None


def test_mistakes_in_a_plugin_get_one_line():
    with pytest.raises(UserError, match=r"must return logits.*\[2, 3, 16, 16\]"):
        check_crop(model_config("no_logits", size=16), 16)
    with pytest.raises(UserError, match="depth"):
        api.create_model("awkward", depth=3)
    with pytest.raises(UserError, match="built in"):
        api.register_model("googlenet")(torch.nn.Identity)
    with pytest.raises(UserError, match="needs a name"):
        api.register_model(torch.nn.Identity)


def test_create_model_gives_a_trainable_network_with_the_settings_asked_for():
    model = api.create_model("googlenet", classes=5, norm="lrn")
    assert model.dropout.p == 0.4 and model.conv1.bn is None
    model(torch.randn(2, 3, 32, 32)).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert api.create_model("awkward", 5, width=2).head.weight.shape == (5, 8)
    for wrong in ({"norm": "layer"}, {"towers": "one"}, {"width": 2}):
        with pytest.raises(UserError, match=next(iter(wrong))):
            api.create_model("googlenet", **wrong)


def test_a_network_with_a_training_head_and_extra_state_is_averaged_and_fine_tuned(trainer, photos):
    words = *TINY, f"plugins={PLUGIN}", f"data.root={photos}"
    trainer(*words, "model=two_heads", "average=0.9", "output=first")
    tuning = *words, "init=first", "model.dropout=0.3"
    trainer(*tuning, "output=unbroken")
    with stopped_at_pause(2):
        trainer(*tuning, "output=run")
    trainer(*tuning, "output=run")
    assert_same_run("run", "unbroken")
    assert load("run")["config"]["model"]["options"] == {"dropout": 0.3}


def test_a_run_does_not_go_on_with_a_network_that_was_edited(photos):
    def register(*extra_layers):
        nn = torch.nn
        api.register_model("edited", size=32)(
            lambda classes: nn.Sequential(
                nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes), *extra_layers
            )
        )

    register()
    api.train(*TINY, "model=edited", f"data.root={photos}", output="run")
    register(torch.nn.PReLU())
    with pytest.raises(UserError, match=r"does not fit today's edited: it lacks 3\.weight"):
        api.train(resume="run", epochs=3)
    assert load("run")["config"]["epochs"] == 2
