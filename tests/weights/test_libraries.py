"""timm's and torchvision's networks and weights, against those libraries themselves."""

import argparse
import json
import sys
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
import torchvision
from PIL import Image

import trainer as api
from tests.photos import encoded, textured, write
from tests.runs import TINY, assert_same_run, load, settings, stopped_at_pause
from trainer.data.builtin.imagenet import WNIDS
from trainer.data.transforms.preprocessing import IMAGENET_MEAN
from trainer.models.build import check_crop, meta_model, model_config, restored
from trainer.system.errors import UserError
from trainer.training.finetune import inherited
from trainer.weights.pretrained import pretrained
from trainer.weights.sources import read_weights

SYMMETRIC = [127.5] * 3


@pytest.fixture
def photo():
    return write(Path("a.png"), encoded(textured(150, 190), "PNG"))


def sharpened(model):
    """Random weights give nearly equal probabilities, whatever the image."""
    with torch.no_grad():
        model.get_classifier().weight.normal_(std=2)
    return model.eval()


def assert_predicts_as_timm(loaded, model, photo, classes, **described):
    data_config = timm.data.resolve_data_config(described, model=model)
    image = timm.data.create_transform(**data_config)(Image.open(photo))
    with torch.no_grad():
        expected = model(image[None]).softmax(1)[0].tolist()
    (got,) = loaded.predict(photo, top=len(classes))
    by_class = dict(zip(got["classes"], got["probabilities"], strict=True))
    assert [by_class[name] for name in classes] == pytest.approx(expected, abs=1e-4)


def test_published_weights_give_timms_probabilities(photo):
    try:
        loaded = api.load("pretrained:timm/resnet18.a1_in1k")
    except UserError as error:
        pytest.skip(str(error))
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    assert_predicts_as_timm(loaded, model, photo, WNIDS)


def test_a_timm_checkpoint_brings_its_average_and_preprocessing(photo):
    live, averaged = (timm.create_model("test_vit", num_classes=4, img_size=64) for _ in range(2))
    described = {"mean": [0.2, 0.3, 0.4], "std": [0.3], "img_size": 64, "interpolation": "nearest"}
    contents = {
        "arch": "test_vit",
        "args": argparse.Namespace(model="test_vit", crop_pct=None, **described),
        "state_dict": live.state_dict(),
        "state_dict_ema": {f"module.{k}": v for k, v in sharpened(averaged).state_dict().items()},
    }
    torch.save(contents, "last.pth.tar")
    assert_predicts_as_timm(api.load("last.pth.tar"), averaged, photo, list("0123"), **described)


@pytest.mark.parametrize("view", [{"crop_pct": 0.8}, {"crop_pct": 1.0, "crop_mode": "squash"}])
def test_a_config_json_describes_the_file_beside_it(photo, view):
    model = sharpened(timm.create_model("test_resnet", num_classes=3, global_pool="max"))
    described = {"input_size": [3, 48, 48], "mean": [0.1] * 3, "std": [0.9] * 3} | view
    config = {"architecture": "test_resnet", "global_pool": "max", "pretrained_cfg": described}
    write(Path("hub/config.json"), json.dumps(config | {"label_names": ["z", "y", "x"]}))
    safetensors.torch.save_file(model.state_dict(), "hub/model.safetensors")
    assert_predicts_as_timm(api.load("hub"), model, photo, list("zyx"), **described)
    other = model_config("torchvision", arch="resnet18")
    assert read_weights("hub/model.safetensors", other).preprocessing.mean == IMAGENET_MEAN


def test_a_description_that_cannot_be_right_is_refused():
    write(Path("config.json"), json.dumps({"architecture": "resnet18", "std": [1, 0, 1]}))
    torch.save({"weight": torch.zeros(1)}, "a.pth")
    with pytest.raises(UserError, match=r"config.json gives std as \[1, 0, 1\]"):
        read_weights("a.pth")


def test_a_key_sets_the_mean_of_weights_that_do_not_say():
    torch.save(timm.create_model("test_resnet").state_dict(), "a.pth")
    words = ["checkpoint=a.pth", "output=a.onnx", "model=timm", "model.arch=test_resnet"]
    config = settings(*words, "model.mean=[0,0.2,1]", "model.std=[1,1,1]", command="export")
    preprocessing = read_weights("a.pth", config.model).preprocessing
    assert (preprocessing.mean, preprocessing.std) == ([0, 51, 255], [255] * 3)
    with pytest.raises(UserError, match="from 0 to 1"):
        settings(*words, "model.mean=[123,116,103]", command="export")


def test_only_googlenets_published_weights_get_their_normalisation():
    tensors = torchvision.models.googlenet(init_weights=False).state_dict()
    model = model_config("torchvision", arch="googlenet")
    tuned = argparse.Namespace(model="googlenet", weights="DEFAULT")
    for name, contents, mean in [
        ("mine.pth", tensors, IMAGENET_MEAN),
        ("examples.pth", {"arch": "googlenet", "state_dict": tensors}, IMAGENET_MEAN),
        ("tuned.pth", {"args": tuned, "model": tensors}, SYMMETRIC),
        (Path(torchvision.models.GoogLeNet_Weights.DEFAULT.url).name, tensors, SYMMETRIC),
    ]:
        torch.save(contents, name)
        assert read_weights(name, model).preprocessing.mean == mean, name


def test_densenets_old_names_load_from_a_file():
    tensors = torchvision.models.densenet121().state_dict()
    old = {name.replace(".norm1.", ".norm.1."): value for name, value in tensors.items()}
    torch.save({"arch": "densenet121", "state_dict": old}, "a.pth")
    assert read_weights("a.pth").tensors.keys() == tensors.keys() != old.keys()


def test_mnasnet_loads_from_a_plain_dict():
    model, images = torchvision.models.mnasnet0_5(num_classes=3).eval(), torch.randn(1, 3, 32, 32)
    config = model_config("torchvision", arch="mnasnet0_5")
    assert torch.equal(restored(config, 3, dict(model.state_dict()))(images), model(images))


def test_the_largest_vit_is_built_at_its_weights_size(monkeypatch):
    published = torchvision.models.ViT_H_14_Weights
    monkeypatch.setattr(published, "get_state_dict", lambda *_, **__: {})
    model = meta_model(pretrained("vit_h_14").model, 1000, with_aux=False)
    assert sum(map(torch.numel, model.parameters())) == published.DEFAULT.meta["num_params"]


def test_a_distilled_deit_trains_both_heads_resumes_and_exports(trainer, photos):
    words = [*TINY, "model=timm", "model.arch=deit_tiny_distilled_patch16_224"]
    words += ["model.options.depth=1", f"data.root={photos}"]
    trainer(*words, "output=whole")
    with stopped_at_pause(2):
        trainer(*words, "output=stopped")
    trainer(*words, "output=stopped")
    assert_same_run("whole", "stopped")
    saved = load("whole")
    assert saved["model"]["head.bias"].any() and saved["model"]["head_dist.bias"].any()
    assert saved["preprocessing"]["interpolation"] == "bicubic"
    trainer("export", "checkpoint=whole", "output=a.safetensors")
    assert api.load("a.safetensors").predict(photos) == api.load("whole").predict(photos)


def test_a_vit_is_built_for_the_crop_and_takes_no_other():
    def vit(*words):
        words = "model.arch=vit_tiny_patch16_224", "model.options.depth=1", *words
        return settings("model=timm", *words).model

    assert (vit().size, vit("data.crop=48").size) == (224, 48)
    with pytest.raises(UserError, match=r"cannot take data.crop=64.*use data.crop=48"):
        check_crop(vit("data.crop=48"), 64)


def test_fine_tuning_a_vit_at_another_size_resamples_its_positions():
    source = timm.create_model("test_vit")
    torch.save({"arch": "test_vit", "state_dict": source.state_dict()}, "a.pth")
    model = model_config("timm", arch="test_vit", size=48)
    kept = inherited(read_weights("a.pth"), "a.pth", model, ["x", "y"], with_aux=False)
    source.set_input_size(img_size=(48, 48))
    for name, value in source.state_dict().items():
        assert name not in kept if name.startswith("head") else torch.equal(kept[name], value)


def test_a_backbone_without_a_head_serves_only_as_init():
    tensors = timm.create_model("test_resnet", num_classes=0).state_dict()
    torch.save({"arch": "test_resnet", "state_dict": tensors}, "a.pth")
    source = read_weights("a.pth")
    assert inherited(source, "a.pth", source.model, ["x", "y"], False).keys() == tensors.keys()
    with pytest.raises(UserError, match="has no classifier"):
        api.load("a.pth")


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"arch": "convnxt_tiny"}, "try convnext_tiny"),
        ({"arch": "resnet18.nobody"}, r"try resnet18\.a1_in1k"),
        ({"arch": "hf-hub:timm/resnet18"}, "has no network"),
        ({"arch": "resnet18", "checkpoint_path": "a.pth"}, "not allowed"),
        ({"arch": "resnet18", "colour": 1}, "colour"),
    ],
)
def test_what_timm_cannot_build_gets_one_line(asked, message):
    with pytest.raises(UserError, match=message):
        api.create_model("timm", **asked)


def test_without_timm_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(UserError, match=r"\[timm\]"):
        pretrained("timm/resnet18.a1_in1k")
