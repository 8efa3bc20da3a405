from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torchvision import transforms

import trainer as api
from tests.runs import SMALL, TINY, assert_same_run, load, metrics, settings, stopped_at_pause
from trainer.data.fitting.preprocessing import scoring_crop
from trainer.system.errors import UserError

LARGER = [*SMALL, "augment.test_scale=1.5"]
BEST = ["model=googlenet", "recipe=best", *TINY, "epochs=1", "loss.aux_weight=0"]


@pytest.fixture(scope="module")
def run(private_cache, trainer, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("larger")
    trainer(*LARGER, f"data.root={photos}", f"output={folder}")
    return folder


@pytest.mark.parametrize(
    ("crop", "scale", "expected"),
    [(112, 1.25, 144), (224, 1.25, 288), (224, 1.15, 256), (299, 1, 299), (66, 1.01, 66)],
)
def test_the_crop_is_a_multiple_of_16_and_never_shrinks(crop, scale, expected):
    assert scoring_crop(settings(f"augment.test_scale={scale}").augment, crop) == expected


def test_training_is_the_same_as_without_it(run, trainer, photos):
    trainer(*SMALL, f"data.root={photos}", "output=plain")
    torch.testing.assert_close(load(run)["model"], load("plain")["model"], rtol=0, atol=0)
    assert metrics(run)[-1]["val_loss"] != metrics("plain")[-1]["val_loss"]


def test_the_runs_score_is_that_of_torchvisions_larger_view(run, photos):
    view = transforms.Compose(
        [
            transforms.Resize(56),  # 1.5 times the 37 that goes with a crop of 32
            transforms.CenterCrop(48),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    model = api.load(run / "last.pt", device="cpu")
    paths = sorted(photos.glob("val/*/*"))
    logits = model.module(torch.stack([view(Image.open(path).convert("RGB")) for path in paths]))
    labels = torch.tensor([model.classes.index(path.parent.name) for path in paths])
    loss = F.cross_entropy(logits, labels).item()
    assert metrics(run)[-1]["val_loss"] == pytest.approx(loss, rel=1e-4)


def test_eval_and_an_export_keep_the_larger_crop(run, trainer, photos):
    plugins = next(word for word in SMALL if word.startswith("plugins="))
    trainer("export", f"checkpoint={run}/last.pt", "output=weights.safetensors", plugins)
    for weights in (run / "last.pt", "weights.safetensors"):
        scores = trainer("eval", f"checkpoint={weights}", f"data.root={photos}", plugins)
        assert scores["loss"] == pytest.approx(metrics(run)[-1]["val_loss"], rel=1e-5)


def test_a_resumed_run_goes_on_at_both_sizes(run, trainer, photos, capsys):
    with stopped_at_pause(2):
        trainer(*LARGER, f"data.root={photos}", "output=stopped")
    capsys.readouterr()
    trainer("resume=stopped")
    assert "at 32 px (scored at 48)" in capsys.readouterr().err
    assert_same_run(run, "stopped")


def test_fine_tuning_does_not_enlarge_a_recipes_crop_again(trainer, photos):
    trainer(*BEST, f"data.root={photos}", "data.crop=48", "output=first")
    words = ["recipe=best", "init=first", "epochs=1", f"data.root={photos}", "output=second"]
    words += [word for word in TINY if not word.startswith(("data.crop", "epochs"))]
    result = trainer(*words)
    assert load("first")["preprocessing"]["crop"] == 64
    assert load("second")["preprocessing"]["crop"] == load("second")["config"]["data"]["crop"] == 64
    assert trainer(*words) == result


def test_it_applies_to_random_crops_alone():
    assert scoring_crop(settings(*BEST).augment, 112) > 112
    for kind in ("whole", "square"):
        assert scoring_crop(settings(*BEST, f"augment.crop={kind}").augment, 112) == 112
        with pytest.raises(UserError, match="has no effect"):
            settings("augment.test_scale=1.5", f"augment.crop={kind}")


def test_the_loader_enlarges_its_views_only_when_asked(photos):
    def side(*words, split):
        with api.loader(*BEST, f"data.root={photos}", *words, split=split) as batches:
            return next(iter(batches))[0].shape[-1]

    assert side("data.crop=48", split="val") == 48
    assert side("augment.test_scale=1.5", split="val") == 48
    assert side("augment.test_scale=1.5", split="train") == 32


def test_a_network_of_one_size_is_refused_before_training(trainer, photos):
    plugin = Path(__file__).parents[1] / "weights" / "awkward_networks.py"
    words = *TINY, f"plugins={plugin}", "model=flat", "augment.test_scale=1.5"
    with pytest.raises(UserError, match=r"scored at 48; use augment.test_scale=1"):
        trainer(*words, f"data.root={photos}", "output=flat")
    assert not Path("flat").exists()
