import pytest
import timm
import torch
import torchvision
from PIL import Image
from torch import nn

from trainer.analysis.gradcam import choose_layer, grad_cam
from trainer.commands import explain
from trainer.commands.explain import _class_number
from trainer.system.errors import UserError


def plain_grad_cam(model, layer, image, label):
    """As the usual tutorials write it."""
    seen, gradients = {}, []

    def keep(module, inputs, output):
        seen["maps"] = output.detach().clone()
        output.register_hook(gradients.append)  # the last call's comes first

    with model.get_submodule(layer).register_forward_hook(keep):
        model(image.clone().requires_grad_())[0, label].backward()
    heat = (gradients[0].mean((2, 3), keepdim=True) * seen["maps"]).sum(1).relu()[0]
    return heat / heat.max().clamp(min=1e-30)


@pytest.mark.parametrize(
    "arch, wanted, layer",
    [
        ("resnet18", None, "layer4"),
        ("resnet18", "layer2.0.bn1", "layer2.0.bn1"),  # a ReLU then works in place
        ("resnet18", "layer3.0.relu", "layer3.0.relu"),  # it runs twice
        ("squeezenet1_1", None, "classifier.2"),
    ],
)
def test_grad_cam_matches_plain_hooks(arch, wanted, layer):
    torch.manual_seed(0)
    model = torchvision.models.get_model(arch, num_classes=4).eval().requires_grad_(False)
    images, labels = torch.randn(4, 3, 64, 64), torch.arange(4)
    assert choose_layer(model, images[:1], wanted) == layer
    got = grad_cam(model, layer, images, labels)
    expected = [plain_grad_cam(model, layer, images[at : at + 1], at) for at in range(4)]
    torch.testing.assert_close(got.heat, torch.stack(expected), atol=1e-3, rtol=0)
    torch.testing.assert_close(got.probabilities, model(images).softmax(1).diagonal())
    assert got.heat.max() == 1


def test_maps_with_channels_last_give_the_same_heat():
    permute = torchvision.ops.Permute
    torch.manual_seed(0)
    turns = permute([0, 2, 3, 1]), permute([0, 3, 1, 2])
    model = nn.Sequential(nn.Conv2d(3, 5, 3), *turns, nn.Flatten(), nn.Linear(5 * 6 * 6, 2))
    images, labels = torch.randn(2, 3, 8, 8), torch.arange(2)
    torch.testing.assert_close(*(grad_cam(model, layer, images, labels) for layer in "01"))


def test_a_network_without_maps_is_refused():
    with pytest.raises(UserError, match="no layer of this network"):
        choose_layer(nn.Sequential(nn.Flatten(), nn.Linear(48, 2)), torch.ones(1, 3, 4, 4), None)


def test_explain_prints_what_predict_does(trainer, finished_run, photos):
    words = f"checkpoint={finished_run}", f"images={photos}/val/red"
    got = trainer("explain", *words, "output=cam.png", "target=Blue", "maps=5")
    for ours, expected in zip(got, trainer("predict", *words), strict=True):
        assert (ours["path"], ours["classes"]) == (expected["path"], expected["classes"])
        assert ours["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)
    assert Image.open("cam.png").height > 600
    for mistake, message in (("layer=conv", "these do"), ("target=bleu", "such as 'blue'")):
        with pytest.raises(UserError, match=message):
            trainer("explain", *words, mistake)


def test_inceptionv3_is_explained_as_torchvisions_is(
    trainer, real_data, published_weights, monkeypatch
):
    drawn = []
    monkeypatch.setattr(
        explain, "explanation_picture", lambda *given: drawn.extend(given) or Image.new("L", (1, 1))
    )
    path = min((real_data / "imagenet").rglob("*.JPEG"))
    [result] = trainer("explain", "checkpoint=pretrained:inceptionv3", f"images={path}")
    [photo], layer = drawn
    model = torchvision.models.inception_v3(aux_logits=False, init_weights=False).eval()
    assert not model.load_state_dict(published_weights.tensors, strict=False).missing_keys
    preprocessing = published_weights.preprocessing
    image = torch.tensor(photo.pixels) - torch.tensor(preprocessing.mean)
    image = (image / torch.tensor(preprocessing.std)).permute(2, 0, 1)[None]
    label = published_weights.classes.index(result["classes"][0])
    expected = plain_grad_cam(model.requires_grad_(False), "Mixed_7c", image, label)
    assert layer == "Mixed_7c"
    torch.testing.assert_close(torch.from_numpy(photo.heat), expected, atol=1e-3, rtol=0)


def test_an_imagenet_class_can_be_named_in_english():
    assert _class_number("Tench", ["n01443537", "n01440764"]) == 1


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_transformer_is_explained_at_its_last_blocks_patches(library):
    torch.manual_seed(0)
    if library == "timm":
        model = timm.create_model("test_vit", img_size=64, depth=2, reg_tokens=4, num_classes=4)
        layer = "blocks.1.norm1"
    else:
        model = torchvision.models.VisionTransformer(64, 16, 2, 2, 32, 32, num_classes=4)
        nn.init.normal_(model.heads.head.weight)
        layer = "encoder.layers.encoder_layer_1.ln_1"
    model.eval().requires_grad_(False)
    images = torch.randn(4, 3, 64, 64)
    assert choose_layer(model, torch.zeros(1, 3, 64, 64), None) == layer
    heat = grad_cam(model, layer, images, torch.arange(4)).heat
    assert heat.shape == (4, 4, 4)
    assert heat.amax((1, 2)).tolist() == [1] * 4
