"""`trainer.loader`."""

import gc
import math
import os
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

import trainer as package
from tests.photos import write, write_classes
from tests.runs import settings
from trainer.data.sampler import Sampler
from trainer.data.transforms.raw_images import RawImages
from trainer.system.errors import UserError
from trainer.training import epoch_loader
from trainer.training.host_floats import HostNormalizer

AUGMENT = settings().augment


def loader_of(root, *words, **settings):
    usual = ["data.crop=32", "device=cpu", "data.workers=0"]
    typed = {word.partition("=")[0] for word in words}
    kept = [word for word in usual if word.partition("=")[0] not in typed]
    return package.loader(f"data.root={root}", *kept, *words, **settings)


def joined(batches):
    images, labels = zip(*batches, strict=True)
    return torch.cat(images), torch.cat(labels)


def as_rank(monkeypatch, rank, ranks):
    monkeypatch.setattr(epoch_loader.dist, "is_initialized", lambda: True)
    monkeypatch.setattr(epoch_loader.dist, "get_rank", lambda: rank)
    monkeypatch.setattr(epoch_loader.dist, "get_world_size", lambda: ranks)


def test_each_pass_is_a_new_epoch_and_batches_stay_valid(photos):
    with loader_of(photos, "data.workers=1", batch_size=4) as loader:
        assert (len(loader), loader.classes) == (6, ["blue", "green", "red"])
        first, labels = joined(loader)
        second, _ = joined(loader)
        next(iter(loader))
        loader.set_epoch(1)
        again = torch.cat([images.clone() for images, _ in loader])
    assert first.shape == (24, 3, 32, 32)
    assert torch.equal(2 - first.mean((2, 3)).argmax(1), labels)  # a class is its colour
    assert not torch.equal(first, second)
    assert torch.equal(second, again)
    with pytest.raises(UserError, match="closed"):
        iter(loader)


def test_memory_is_reused_only_when_nothing_holds_any_of_it():
    random = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (4, 2, 5, 6, 3), dtype=torch.uint8, generator=random)
    batches = [
        RawImages(batch, torch.tensor([1.0, 2, 3]), torch.tensor([3.0, 5, 7])) for batch in pixels
    ]
    normalize = HostNormalizer()
    corner = normalize(batches[0])[1, :, :2].numpy()
    address = normalize(batches[1]).data_ptr()
    last = normalize(batches[2])
    normalize(batches[3])
    assert last.data_ptr() == address
    assert torch.equal(last, batches[2].normalized())
    np.testing.assert_array_equal(corner, batches[0].normalized()[1, :, :2])


def test_validation_images_are_torchvision_s(photos):
    usual = transforms.Compose(
        [
            transforms.Resize(37),
            transforms.CenterCrop(32),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    expected = torch.stack([usual(Image.open(path)) for path in sorted(photos.glob("val/*/*"))])
    with loader_of(photos, batch_size=4, split="val") as loader:
        images, labels = joined(loader)
        assert len(loader) == 3
    torch.testing.assert_close(images, expected)
    assert labels.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_mean_and_deviation_of_the_caller_s_own(photos, split):
    own = {"mean": [0, 0, 0], "std": [1, 1, 1]}
    images, _ = joined(loader_of(photos, batch_size=8, split=split, model=own))
    symmetric, _ = joined(
        loader_of(photos, "augment.normalize=symmetric", batch_size=8, split=split)
    )
    torch.testing.assert_close(2 * images - 1, symmetric)


def test_ranks_share_each_batch_and_see_each_validation_image_once(photos, monkeypatch):
    alone = list(loader_of(photos, batch_size=8))
    validation, _ = joined(loader_of(photos, batch_size=8, split="val"))
    shares = []
    for rank in range(2):
        as_rank(monkeypatch, rank, 2)
        shares.append(list(loader_of(photos, batch_size=8)))
        own, _ = joined(loader_of(photos, batch_size=8, split="val"))
        assert torch.equal(own, validation[rank::2])
    for whole, *parts in zip(alone, *shares, strict=True):
        torch.testing.assert_close(joined(parts), whole, rtol=0, atol=0)


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_an_unreadable_image_is_named_and_left_out(split, capsys):
    for seed, name in enumerate(("train", "val", "test")):
        write_classes(Path("set", name), ["blue", "green"], 4, seed)
    write(Path("set", split, "blue/0.jpg"), b"no")
    images, labels = joined(loader_of("set", batch_size=4, split=split))
    assert np.bincount(labels).tolist() == [3, 4]
    assert torch.equal(2 - images.mean((2, 3)).argmax(1), labels)
    assert capsys.readouterr().err.count(f"{split}/blue/0.jpg") == 1


def test_mixing_gives_class_probabilities(photos):
    _, targets = next(iter(loader_of(photos, "augment.mixup=1", batch_size=8)))
    torch.testing.assert_close(targets.sum(1), torch.ones(8))
    assert (targets.max(1).values < 1).any()


def test_garbage_collection_ends_the_workers(photos):
    before = set(psutil.Process(os.getpid()).children())
    loader = loader_of(photos, "data.workers=1", batch_size=8)
    next(iter(loader))
    [worker] = set(psutil.Process(os.getpid()).children()) - before
    del loader
    gc.collect()
    assert not worker.is_running()


@pytest.mark.parametrize(
    ("word", "message"),
    [("split=dev", "not one of"), ("split=test", "no labelled test"), ("batch_size=25", "exceeds")],
)
def test_mistakes_are_refused(photos, word, message):
    with pytest.raises(UserError, match=message):
        loader_of(photos, word)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_pack_is_decoded_on_the_card(photos, trainer):
    trainer("pack", f"data.root={photos}", "output=pack", "data.workers=0")
    expected, labels = joined(loader_of("pack", batch_size=8))
    with loader_of(
        "pack", "device=cuda", "data.decode=gpu", "data.workers=2", batch_size=8
    ) as loader:
        got = joined(loader)
    assert torch.equal(got[1].cpu(), labels)
    assert (got[0].cpu() - expected).abs().mean() < 0.03


@given(st.lists(st.integers(1, 40), min_size=2, max_size=5), st.integers(0, 3))
def test_a_balanced_epoch_draws_alike_from_each_class_and_evenly_within_it(sizes, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(2 * np.arange(len(sizes)), sizes))
    sampler = Sampler(len(labels), 1, 2, seed, AUGMENT, 32, 32, balanced_by=labels)
    rows = np.concatenate([request.rows for request in sampler.requests(0)])
    assert len(rows) == len(labels)
    share = math.ceil(len(labels) / len(sizes))
    surplus = share * len(sizes) - len(labels)
    for label, size in zip(2 * np.arange(len(sizes)), sizes, strict=True):
        own = rows[labels[rows] == label]
        assert share - surplus <= len(own) <= share
        assert np.bincount(own).max(initial=0) <= math.ceil(share / size)


def test_a_balanced_loader_comes_to_every_image_of_a_common_class():
    write_classes(Path("set/train"), ["common"], 18)
    write_classes(Path("set/train"), ["rare"], 2, seed=1)
    write_classes(Path("set/val"), ["common", "rare"], 1, seed=2)
    words = (
        "data.root=set",
        "data.crop=32",
        "data.workers=0",
        "augment.crop=whole",
        "augment.flip=none",
        "balance=true",
    )
    seen = set()
    with package.loader(*words, batch_size=20) as batches:
        for _ in range(12):
            [(images, labels)] = batches
            assert labels.bincount().tolist() == [10, 10]
            seen |= set(images.sum((1, 2, 3)).tolist())
    assert len(seen) == 20
