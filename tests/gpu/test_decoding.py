"""The GPU's decoder against the CPU's."""

import struct
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

pytest.importorskip("triton", reason="the kernels need Triton, which is not installed")

from tests.data.packs import pack_of
from tests.photos import encoded, textured, write_classes
from tests.runs import SMALL, assert_same_run, settings, stopped_at_pause
from trainer.data.codecs import jpeg_tables
from trainer.data.codecs.decode import encode_raw
from trainer.data.codecs.jpeg import encode_tiled
from trainer.data.loading.loader import BatchRequest, Loader
from trainer.data.pack.encoding import Encoding
from trainer.data.sampler import Sampler
from trainer.data.transforms.crops import DRAWS, METHOD, TrainingCrop
from trainer.data.unlabelled import open_images
from trainer.gpu import toolchain
from trainer.gpu.decoding import decoder, jobs, source
from trainer.gpu.decoding.comparison import gpu_decoding_fault
from trainer.system.errors import UserError

pytestmark = pytest.mark.usefixtures("ampere")
CUDA = torch.device("cuda", 0)


def on_gpu(index, requests, workers=0):
    """Each batch's pixels and failures. No buffer has spare room that would hide a stray access."""
    with (
        mock.patch.object(decoder, "TILE_ROOM", 1),
        mock.patch.object(source, "BUFFER_STEP", 1),
        Loader(workers) as loader,
    ):
        batches = source.GpuSource(loader, CUDA).batches(index, requests)
        return [(batch.pixels.cpu().numpy(), batch.failures) for batch in batches]


def on_cpu(index, requests):
    with Loader(0) as loader:
        return [(batch.pixels.copy(), batch.failures) for batch in loader.batches(index, requests)]


def request_for(index, crop, seed=0):
    draws = np.random.default_rng(seed).random((len(index), DRAWS))
    draws[:, METHOD] = (np.arange(len(index)) + seed) % 4 / 4
    return BatchRequest(np.arange(len(index)), crop, draws)


def differences(index, requests):
    """The mean of each image, in levels of 255."""
    means = []
    for (got, failed), (expected, unreadable) in zip(
        on_gpu(index, requests), on_cpu(index, requests), strict=True
    ):
        assert failed == unreadable
        means.append(abs(got.astype(int) - expected).mean((1, 2, 3)))
    return np.stack(means)


def noise(height, width):
    return np.random.default_rng([height, width]).integers(0, 256, (height, width, 3), np.uint8)


def test_real_photos_in_each_kind_of_record(real_data, tmp_path):
    """scripts/gpu_decoding.py does this for 100 photos and every size."""
    files = [path.read_bytes() for path in sorted((real_data / "imagenet/photos").iterdir())[:6]]
    records = [Encoding(352, "jpeg", 90, False).record(data, "train") for data in files[:4]]
    records += [Encoding(352, "raw", 90, False).record(files[4], "train"), files[5]]
    index = pack_of(tmp_path / "pack", records)
    means = differences(index, [request_for(index, TrainingCrop(224, interpolation="random"))])
    assert means.max() < 1
    assert means[0, -1] == 0


@pytest.mark.parametrize("kind", ["resized", "square", "whole"])
def test_every_filter_on_noise_which_shows_any_shift_or_aliasing(tmp_path, kind):
    # Enlarged; halved; blurred once; blurred twice; averaged; and a strip.
    sizes = [(9, 7), (55, 49), (67, 69), (91, 85), (170, 150), (12, 240)]
    records = [encode_raw(noise(*size)) for size in sizes for _ in range(4)]
    index = pack_of(tmp_path / "pack", records)
    crop = TrainingCrop(32, kind, 0.8, "random")
    assert differences(index, [request_for(index, crop)]).max() < 1.5


def test_any_size_and_noise_at_quality_100_in_one_mixed_batch(tmp_path):
    random = np.random.default_rng(0)
    sizes = [(1, 1), (1, 20), (20, 1), (3, 4), (16, 16), (17, 33), (15, 300), (300, 15)]
    sizes += random.integers(1, 70, (8, 2)).tolist()
    records = [encode_tiled(noise(*size), 100) for size in sizes]
    records += [encode_tiled(textured(130, 141), 100)] * 4
    records += [encode_raw(noise(1, 1)), encoded(noise(20, 30), "PNG"), encoded(noise(40, 30))]
    records += [encode_tiled(noise(20, 20), 50), b"not an image", b""]
    index = pack_of(tmp_path / "pack", records, quality=100)
    crop = TrainingCrop(72, interpolation="random")
    assert differences(index, [request_for(index, crop)]).max() < 1.5


def damaged_copies(record, random):
    """The first have fields that contradict each other. The rest look sound from outside."""
    tiles = 12
    scan = 12 + 2 * tiles + struct.unpack_from("<H", record, 10)[0]

    def with_lengths(change):
        lengths = np.frombuffer(record, "<u2", tiles, 12).copy()
        return record[:12] + change(lengths).astype("<u2").tobytes() + record[12 + 2 * tiles :]

    contradictory = [
        with_lengths(lambda lengths: lengths * 0),
        with_lengths(lambda lengths: lengths * 0 + 65535),
        record[:4] + struct.pack("<HH", 65535, 65535) + record[8:],
        record[:4] + struct.pack("<HH", 0, 0) + record[8:],
        record[:10] + b"\xff\xff" + record[12:],
        record[:-40],
        record[:7],
        b"RAW8" + struct.pack("<II", 2**32 - 1, 2**32 - 1) + bytes(3),
        b"RAW8" + struct.pack("<II", 0, 5),
        encode_raw(noise(4, 4))[:-1],
    ]
    plausible = [
        with_lengths(random.permutation),
        record[:scan] + random.bytes(len(record) - scan),
        record[:scan] + b"\xff" * (len(record) - scan),
        record[:scan] + bytes(len(record) - scan),
        # Twice 32768 is lost in a sum of 16 bits. It comes last, so it points past the buffer.
        with_lengths(lambda lengths: lengths + 32768 * (np.arange(tiles) < 2)),
    ]
    return contradictory, plausible


def test_a_damaged_record_with_a_valid_checksum_harms_nothing_else(tmp_path):
    sound = encode_tiled(textured(48, 60), 90)
    contradictory, plausible = damaged_copies(sound, np.random.default_rng(0))
    index = pack_of(tmp_path / "pack", [*contradictory, sound, *plausible])
    requests = [request_for(index, TrainingCrop(16, "whole"))]
    [(got, failed)] = on_gpu(index, requests)
    [(expected, _)] = on_cpu(index, requests)
    assert sorted(failed) == list(range(len(contradictory)))
    assert not got[: len(contradictory)].any()
    assert abs(got.astype(int) - expected)[len(contradictory)].mean() < 1


def crop_with_a_wrong_stride():
    place = jobs._place_pixels

    def wrongly(table, images, free):
        end = place(table, images, free)
        table["stride"] *= 2
        return end

    index = pack_of(Path("pack").absolute(), [encode_raw(noise(30, 30))])
    with mock.patch.object(jobs, "_place_pixels", wrongly):
        on_gpu(index, [request_for(index, TrainingCrop(16, "whole"))])


def test_a_stray_read_would_be_seen(simulator):
    """It runs in a process of its own, since a fault leaves the device unusable."""
    program = "from tests.gpu.test_decoding import *; crop_with_a_wrong_stride()"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode != 0
    assert "illegal memory access" in ended.stderr


def test_a_wrong_checksum_stops_the_run(tmp_path):
    index = pack_of(tmp_path / "pack", [encode_raw(noise(8, 8))] * 2)
    index.table["checksum"][1] += 1
    with pytest.raises(UserError, match="damaged at byte 204"):
        on_gpu(index, [request_for(index, TrainingCrop(16))])


def flat_pack(folder):
    """Eight smooth images, in each kind of record."""
    ramp = np.arange(40)[:, None, None] + np.arange(48)[:, None] + np.array([0, 40, 80])
    images = [(ramp + 10 * number).astype(np.uint8) for number in range(8)]
    writers = [partial(encode_tiled, quality=50), encode_raw, encoded]
    records = [writers[number % 3](image) for number, image in enumerate(images)]
    return pack_of(folder, records, quality=50)


def test_ranks_and_resumed_runs_see_the_unbroken_run_s_pixels(tmp_path):
    index = flat_pack(tmp_path / "pack")
    sampler = Sampler(8, 4, 2, 0, settings().augment, 16, 16)
    unbroken = on_gpu(index, list(sampler.requests(2)), workers=2)
    [(first, _)], [(second, _)] = (
        on_gpu(index, list(sampler.requests(3, rank, 2))) for rank in (0, 1)
    )
    np.testing.assert_array_equal(np.concatenate([first, second]), unbroken[1][0])


def test_a_stopped_run_ends_as_an_unbroken_one(trainer, tmp_path):
    write_classes(tmp_path / "set/train", ["a", "b"], 2)
    write_classes(tmp_path / "set/val", ["a", "b"], 1, seed=1)
    trainer("pack", "data.root=set", "output=pack", "quality=5", "data.workers=0")
    words = [word for word in SMALL if not word.startswith(("batch_size", "epochs", "device"))]
    words += ["data.root=pack", "data.decode=gpu", "batch_size=2", "epochs=1"]
    words += ["device=cuda", "devices=1", "deterministic=true"]
    decode = source.GpuSource._decoded
    with mock.patch.object(source.GpuSource, "_decoded", autospec=True, side_effect=decode) as spy:
        trainer(*words, "output=unbroken")
        with stopped_at_pause(1):
            trainer(*words, "output=stopped")
        trainer(*words, "output=stopped")
    assert spy.call_count >= 4
    assert_same_run("unbroken", "stopped")


@pytest.mark.parametrize(
    ("broken", "expected"), [(None, None), ("wrong", "differs"), ("raising", "ZeroDivisionError")]
)
def test_the_start_up_check(tmp_path, monkeypatch, broken, expected):
    index = flat_pack(tmp_path / "pack").select(np.arange(2))
    sampler = Sampler(2, 2, 1, 0, settings().augment, 16, 16)
    matrices = jpeg_tables.inverse_dct_matrices
    replacement = {
        None: matrices,
        "wrong": lambda quality: -matrices(quality),
        "raising": lambda quality: 1 / 0,
    }[broken]
    monkeypatch.setattr(jpeg_tables, "inverse_dct_matrices", replacement)
    fault = gpu_decoding_fault(index, sampler, CUDA)
    assert fault is None if expected is None else expected in fault


def test_the_choice_of_source(tmp_path, photos, monkeypatch):
    monkeypatch.setattr(toolchain, "missing_toolchain", lambda: None)
    tiled = flat_pack(tmp_path / "tiled")
    own_bytes = tiled.select(np.array([0, 2, 5]))
    files = open_images([str(photos)])
    cpu = torch.device("cpu")

    def wants(index, decode, device=CUDA):
        return source.wants_gpu_decoding(index, settings(f"data.decode={decode}").data, device)

    assert wants(tiled, "auto")
    assert wants(own_bytes, "gpu")
    assert not any([wants(tiled, "cpu"), wants(own_bytes, "auto"), wants(files, "auto")])
    assert not wants(tiled, "auto", cpu)
    with pytest.raises(UserError, match="only packs"):
        wants(files, "gpu")
    with pytest.raises(UserError, match="need an NVIDIA GPU"):
        wants(tiled, "gpu", cpu)
    monkeypatch.setattr(toolchain, "missing_toolchain", lambda: "Triton is not installed")
    assert not wants(tiled, "auto")
    with pytest.raises(UserError, match="not installed"):
        wants(tiled, "gpu")
