import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.transforms import v2

from tests.photos import textured
from tests.runs import settings
from trainer.data.transforms import regions, trivial
from trainer.data.transforms.augmenter import Augmenter
from trainer.data.transforms.policies import AUGMENTS, register_augment
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.data.transforms.targets import Targets
from trainer.system.errors import UserError

CPU = torch.device("cpu")
EVERYTHING = {"policy": "trivial", "flip": "any", "erase": 0.5, "mixup": 0.2, "cutmix": 1.0}


@pytest.fixture(scope="module")
def augmenter():
    standard = settings("recipe=standard").augment

    def make(device=CPU, **changes):
        augment = type(standard)(**vars(standard) | changes)
        return Augmenter(Preprocessing.standard(24, "imagenet"), augment, None, device)

    return make


def batch(count, side=24):
    return torch.from_numpy(np.stack([textured(side, side, seed) for seed in range(count)]))


def run(augmenter, pixels, labels=None, step=0, rank=0, ranks=1):
    labels = torch.arange(len(pixels)) if labels is None else labels
    values = torch.from_numpy(augmenter.random_values(0, step, len(pixels), rank, ranks))
    mine = slice(len(pixels) * rank // ranks, len(pixels) * (rank + 1) // ranks)
    images, targets = augmenter(pixels[mine], labels[mine], torch.zeros(len(values), 30), values)
    assert images.pixels.is_contiguous()
    return images.pixels, targets


def mixed(pixels, labels, mixup, cutmix):
    edits, targets = regions.plan_mixing(Targets(labels), pixels.shape[1], mixup, cutmix)
    return regions.apply_edits(pixels, edits, None), targets


def planes(pixels):
    return pixels.movedim(-1, -3)


def test_with_nothing_on_pixels_pass_through(augmenter):
    pixels = batch(3)
    got, targets = run(augmenter(), pixels)
    assert got.data_ptr() == pixels.data_ptr() and got.dtype == torch.uint8
    assert targets.partners is None and targets.share is None


@pytest.mark.parametrize("count, side", [(5, 33), (14, 48), (31, 64)])
def test_trivial_augment_matches_torchvision(count, side):
    theirs, random = v2.TrivialAugmentWide(), np.random.default_rng(count)
    assert set(trivial.OPERATIONS) == set(theirs._AUGMENTATION_SPACE)
    pixels = batch(count, side) // 2 + 20
    pixels[::3, :, :, 1] = 77  # a channel with one value can be neither stretched nor equalized
    for level in range(0, 31, 3):
        operations = np.resize(random.permutation(14), count)
        signs = random.choice([-1, 1], count)
        values = torch.tensor(trivial.values_for(operations, signs * level / 30)).float()
        got = planes(trivial.apply(pixels, values))
        for ours, image, operation, sign in zip(
            got, planes(pixels), operations, signs, strict=True
        ):
            name = trivial.OPERATIONS[operation]
            magnitudes, is_signed = theirs._AUGMENTATION_SPACE[name]
            magnitudes = magnitudes(31, side, side)
            magnitude = 0.0 if magnitudes is None else round(float(magnitudes[level]), 5)
            expected = theirs._apply_image_or_video_transform(
                image,
                name,
                magnitude * (sign if is_signed else 1),
                theirs.interpolation,
                theirs._fill,
            )
            error = (ours.int() - expected).abs()
            if name in trivial.WARPS:  # rounding decides where a point lies between two pixels
                assert (error > 0).float().mean() < 0.02, (name, level)
            else:
                is_rounded = name in (*trivial.BLENDS, "AutoContrast")
                assert error.max() <= is_rounded, (name, level)


def test_each_row_meets_every_operation_equally_often():
    random = np.random.default_rng(0)
    operations = np.array([trivial.draw(random, 20)[:, trivial.OPERATION] for _ in range(1400)])
    for column in operations.T:
        assert abs(np.bincount(column.astype(int), minlength=14) - 100).max() < 40


def test_any_flip_gives_all_eight_orientations(augmenter):
    image = planes(batch(1))[0]
    sides = image, v2.functional.horizontal_flip(image)
    expected = [v2.functional.rotate(side, 90 * turns) for side in sides for turns in range(4)]
    got = planes(run(augmenter(flip="any"), batch(1).repeat(400, 1, 1, 1))[0])
    counts = [int((got == turned).flatten(1).all(1).sum()) for turned in expected]
    assert sum(counts) == 400
    assert min(counts) > 30


def test_erased_boxes_are_distributed_as_torchvisions(augmenter):
    def box(mask):
        rows, columns = mask.any(1).nonzero(), mask.any(0).nonzero()
        assert mask.sum() == len(rows) * len(columns)
        return int(rows[0]), int(columns[0]), len(rows), len(columns)

    torch.manual_seed(0)
    black = torch.zeros(2000, 40, 40, 3, dtype=torch.uint8)
    got = run(augmenter(erase=0.6), black)[0]
    assert got.flatten(0, 2)[::50].unique(dim=0).tolist() == [[0, 0, 0], [124, 116, 104]]
    ours = [box(mask) for mask in got[..., 0] > 0 if mask.any()]
    assert len(ours) == pytest.approx(1200, abs=70)
    eraser = v2.RandomErasing(1, value=1)
    theirs = [box(eraser(image)[0] > 0) for image in planes(black[:1200])]
    quantiles = (np.quantile(boxes, [0.1, 0.5, 0.9], axis=0) for boxes in (ours, theirs))
    np.testing.assert_allclose(*quantiles, atol=2)


@pytest.mark.parametrize("seed", range(4))
def test_mixup_matches_torchvision(seed):
    torch.manual_seed(seed)
    pixels, labels = batch(2), torch.tensor([2, 0])
    expected, soft = v2.MixUp(alpha=1.0, num_classes=3)(planes(pixels).float(), labels)
    got, targets = mixed(pixels, labels, soft[0, 0].expand(2, 1), None)
    torch.testing.assert_close(planes(got), expected)
    torch.testing.assert_close(targets.probabilities(3), soft)


@pytest.mark.parametrize("seed", range(8))
def test_cutmix_matches_torchvision(seed):
    pixels, labels = batch(2), torch.tensor([2, 0])
    torch.manual_seed(seed)
    expected, soft = v2.CutMix(alpha=1.0, num_classes=3)(planes(pixels), labels)
    torch.manual_seed(seed)  # the draws that torchvision made, in its order
    kept = float(torch.distributions.Beta(torch.ones(1), torch.ones(1)).sample())
    column, row = ((int(torch.randint(24, (1,))) + 0.5) / 24 for _ in range(2))
    values = torch.tensor([[(1 - kept) ** 0.5 / 2, row, column]] * 2)
    got, targets = mixed(pixels, labels, None, values)
    assert torch.equal(planes(got), expected)
    torch.testing.assert_close(targets.probabilities(3), soft)


@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_shares_are_distributed_as_torchvisions(augmenter, name):
    torch.manual_seed(0)
    black = torch.zeros(1500, 24, 24, 3, dtype=torch.uint8)
    ours = run(augmenter(**{name: 0.4}), black)[1].share
    mixer = {"mixup": v2.MixUp, "cutmix": v2.CutMix}[name](alpha=0.4, num_classes=2)
    theirs = [
        float(mixer(torch.zeros(2, 3, 24, 24), torch.arange(2))[1][0, 0]) for _ in range(1500)
    ]
    assert float(ours.mean()) == pytest.approx(np.mean(theirs), abs=0.04)
    assert float(ours.std()) == pytest.approx(np.std(theirs), abs=0.02)


def test_targets_say_what_each_image_shows(augmenter):
    labels = torch.arange(41) % 3
    pixels = (255 * torch.eye(3, dtype=torch.uint8))[labels, None, None].repeat(1, 24, 24, 1)
    labels[[4, 7]] = -100
    got, targets = run(augmenter(mixup=1.0, cutmix=1.0), pixels, labels)
    expected = got.mean((1, 2)) / 255 * (labels >= 0)[:, None]
    torch.testing.assert_close(targets.probabilities(3), expected)
    assert torch.equal(got[4:8], pixels[4:8].float())
    is_blend = ((got > 0) & (got < 255)).flatten(1).any(1)
    assert is_blend.sum() > 8 and (targets.share[~is_blend] < 1).sum() > 8
    pieces = [piece.probabilities(3) for piece in targets.split(3)]
    assert torch.equal(torch.cat(pieces), targets.probabilities(3))


@pytest.mark.parametrize("ranks", [2, 3, 9])
def test_ranks_with_even_shares_see_what_one_device_sees(augmenter, ranks):
    pixels, everything = batch(36), augmenter(**EVERYTHING)
    expected, targets = run(everything, pixels)
    parts = [run(everything, pixels, rank=rank, ranks=ranks) for rank in range(ranks)]
    assert torch.equal(torch.cat([part[0] for part in parts]), expected)
    assert torch.equal(torch.cat([part[1].share for part in parts]), targets.share)
    assert torch.equal(pixels, batch(36))


def test_each_augmentation_has_its_own_stream(augmenter):
    some = {"policy": "trivial", "flip": "any", "erase": 0.5, "mixup": 0.2}
    alone = [augmenter(**{key: value}).random_values(3, 5, 16) for key, value in some.items()]
    together = augmenter(**some)
    np.testing.assert_array_equal(together.random_values(3, 5, 16), np.hstack(alone))
    for seed, step in ((4, 5), (3, 6)):
        assert not np.array_equal(together.random_values(seed, step, 16), np.hstack(alone))


def test_every_step_runs_the_same_operations_and_reads_nothing_back(augmenter):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            described = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.size, args)
            calls[-1].append((str(function), described))
            return function(*args, **kwargs or {})

    everything, calls = augmenter(**EVERYTHING, photometric=0.3), []
    for step in range(3):
        values = torch.from_numpy(everything.random_values(0, step, 17))
        inputs = batch(17), torch.arange(17), torch.rand(17, 30), values
        calls.append([])
        with Recorder():
            everything(*inputs)
    assert calls[0] == calls[1] == calls[2]
    for forbidden in ("_local_scalar_dense", "nonzero", "lift_fresh"):
        assert not [name for name, _ in calls[0] if forbidden in name]


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(AUGMENTS, "entries", dict(AUGMENTS.entries))
    monkeypatch.setattr(AUGMENTS, "options", dict(AUGMENTS.options))


def test_a_registered_augmentation_gets_images_values_and_options(augmenter, registry):
    @register_augment("fog", values=1)
    def fog(images, values, density=0.5):
        assert images.shape == (4, 3, 24, 24)
        return torch.lerp(images, torch.ones_like(images), density * values[:, :, None, None])

    assert AUGMENTS.options["fog"] == {"density": 0.5}
    foggy = augmenter(policy="fog", options={"density": 0.25})
    amounts = 0.25 * torch.from_numpy(foggy.random_values(0, 0, 4))[:, :, None, None]
    torch.testing.assert_close(run(foggy, batch(4))[0], batch(4) + amounts * (255 - batch(4)))
    with pytest.raises(UserError, match=r"no option 'depth'.*density"):
        augmenter(policy="fog", options={"depth": 1})


def test_mistakes_in_a_registered_augmentation_are_named(augmenter, registry):
    with pytest.raises(UserError, match="did you mean 'trivial'"):
        augmenter(policy="trival")
    with pytest.raises(UserError, match=r"must take \(images, values\)"):
        register_augment("short")(lambda images: images)
    register_augment("cut")(lambda images, values: images[:, :, 1:])
    with pytest.raises(UserError, match=r"'cut' must return .*\[2, 3, 24, 24\]"):
        run(augmenter(policy="cut"), batch(2))
