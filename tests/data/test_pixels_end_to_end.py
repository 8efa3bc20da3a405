"""What a run learns about its images reaches every command that uses its weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open

import trainer as package
from tests.photos import encoded, textured, write
from tests.runs import SMALL, assert_same_run, load, metrics, stopped_at_pause
from trainer.data.codecs.decode import open_photo, whole
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.system.errors import UserError


def test_deep_whole_and_unmirrored_images_are_scored_as_they_were_trained(trainer):
    for number in range(16):
        samples = textured(16, 80, number)[..., 0].astype(np.uint16) * 4
        write(Path(f"set/{'ab'[number % 2]}/{number}.png"), encoded(samples, "PNG"))
    words = "augment.crop=whole", "augment.flip=none"
    trainer(*SMALL, "epochs=1", "data.root=set", *words, "output=run")
    trainer("export", "checkpoint=run", "output=run.safetensors")
    with safe_open("run.safetensors", "pt") as file:
        stored = json.loads(file.metadata()["preprocessing"])
    assert (stored["white_level"], stored["whole"], stored["mirrors"]) == (1023, True, False)

    model = package.load("run.safetensors")
    grey = Image.fromarray(np.rint(samples / 1023 * 255).astype(np.uint8))
    squashed = np.asarray(grey.resize((32, 32), Image.Resampling.BILINEAR))
    seen = model.preprocess("set/b/15.png")[0, 0] * stored["std"][0] + stored["mean"][0]
    np.testing.assert_allclose(seen.cpu(), squashed, atol=1e-3)
    assert model.predict("set/b/15.png", crops=144) == model.predict("set/b/15.png")

    trainer("pack", "data.root=set", "output=packed", "data.workers=0")
    trainer(*SMALL, "epochs=1", "data.root=packed", *words, "output=from_pack")
    assert load("from_pack")["preprocessing"]["white_level"] == 1023


def test_a_damaged_jpeg_is_unreadable_in_every_command(trainer, photos):
    shutil.copytree(photos, "set")
    data = encoded(textured(400, 60), quality=95)
    for seed, split in enumerate(("train", "val")):
        damage = np.random.default_rng(seed).bytes(1000)
        write(Path(f"set/{split}/red/0.jpg"), data[:-1500] + damage + data[-500:])
    # The central square ends far above the damage.
    trainer(*SMALL, "data.root=set", "augment.crop=square", "output=run")
    for line in metrics("run"):
        assert (line["train_unreadable"], line["val_images"]) == (1, 8)
    assert trainer("eval", "checkpoint=run", "data.root=set", "data.workers=0")["images"] == 8
    assert len(trainer("predict", "checkpoint=run", "images=set/val/red")) == 2
    for words in ([*SMALL, "data.scan=true"], ["pack", "data.workers=0"]):
        with pytest.raises(UserError, match="unreadable"):
            trainer(*words, "data.root=set", "data.max_unreadable=0", f"output={len(words)}")


def test_a_run_with_every_augmentation_resumes_exactly(trainer, photos):
    strengths = "policy=trivial", "flip=any", "erase=0.5", "mixup=0.2", "cutmix=1"
    words = *SMALL, f"data.root={photos}", *(f"augment.{word}" for word in strengths)
    trainer(*words, "output=straight")
    with stopped_at_pause(2):
        trainer(*words, "output=stopped")
    trainer(*words, "output=stopped")
    assert_same_run("straight", "stopped")
    trainer(*SMALL, f"data.root={photos}", "output=plain")
    assert metrics("plain")[0]["train_loss"] != metrics("straight")[0]["train_loss"]


def icon(label, number):
    """A white bar on a transparent ground."""
    pixels = np.zeros((32, 32, 4), np.uint8)
    pixels[number + 2 : number + 8, 4:28] = 255
    return encoded(pixels if label == "across" else pixels.swapaxes(0, 1).copy(), "PNG")


def four_bands(label, number):
    """A photo whose dark fourth band is tagged as alpha."""
    bands = textured(32, 32, [number, len(label)])
    return encoded(np.dstack([bands, bands[..., 0] // 10]), "TIFF")


@pytest.mark.parametrize(("draw", "alpha"), [(icon, "black"), (four_bands, "ignore")])
def test_pictures_that_white_would_hide_are_asked_about_and_then_kept(trainer, draw, alpha):
    for label in ("across", "down"):
        for number in range(10):
            path = write(Path("set", label, f"{number}.png"), draw(label, number))
    for command in ([*SMALL, "output=run"], ["pack", "output=pack"]):
        with pytest.raises(UserError, match=f"data.alpha={alpha}"):
            trainer(*command, "data.root=set")
    assert "data.alpha" in trainer("inspect", "data.root=set")["problems"][0]
    trainer("pack", "data.root=set", f"data.alpha={alpha}", "output=pack", "data.workers=0")
    expected = np.asarray(Image.open(path))[..., :3]
    for name, words in (
        ("run", ["data.root=set", f"data.alpha={alpha}"]),
        ("on-pack", ["data.root=pack"]),
    ):
        trainer(*SMALL, "epochs=1", *words, f"output={name}")
        decoding = Preprocessing.from_dict(load(name)["preprocessing"]).views(1).decoding
        np.testing.assert_array_equal(whole(open_photo(path.read_bytes(), decoding)), expected)
