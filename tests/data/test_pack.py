import json
import os
import re
import resource
import shlex
import shutil
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
import xxhash
from PIL import Image

from tests.photos import encoded, snapshot, textured, write, write_classes
from tests.runs import SMALL, settings
from trainer.data import pack_writer
from trainer.data.codecs.decode import open_photo, whole
from trainer.data.fitting.decoding import measure_decoding
from trainer.data.pack import pack_format
from trainer.data.pack.census import take_census
from trainer.data.splits import open_splits
from trainer.data.storage import read
from trainer.system.errors import UserError
from trainer.training.pack_advice import pack_advice


@pytest.fixture
def pack(trainer, tmp_path):
    write_classes(tmp_path / "source/train", ["a", "b"], 20, size=(90, 120))
    write_classes(tmp_path / "source/train", ["small"], 2, size=(20, 30))
    write_classes(tmp_path / "source/val", ["a", "b"], 2, size=(90, 120))

    def run(*words):
        return trainer(
            "pack", "data.root=source", "output=pack", "short_side=48", "data.workers=0", *words
        )

    return run


def records(split, folder="pack"):
    index = pack_format.read(Path(folder), split)
    return dict(zip(index.names(), map(read, index.locations(np.arange(len(index)))), strict=True))


@pytest.mark.parametrize("format", ["jpeg", "raw"])
def test_training_images_shrink_and_validation_images_keep_their_bytes(pack, trainer, format):
    assert pack(f"format={format}", "data.workers=2")["images"] == {"train": 42, "val": 4}
    for name, record in records("train").items():
        size = (30, 20) if "small" in name else (64, 48)
        expected = np.asarray(Image.open(Path("source", name)).resize(size), int)
        assert abs(whole(open_photo(record)) - expected).mean() < 6
    for name, record in records("val").items():
        assert record == Path("source", name).read_bytes()
    assert trainer(*SMALL, "epochs=1", "data.root=pack")["images"] == 4


def test_an_interrupted_pack_is_refused_and_then_continues(pack, monkeypatch):
    pack("output=whole")
    encode, sizes = pack_writer.encode_all, []

    def failing(encoding, split, locations):
        sizes.append(len(locations))
        if sizes.count(16) == 2:
            sizes.append(16)
            raise KeyboardInterrupt
        return encode(encoding, split, locations)

    monkeypatch.setattr(pack_writer, "encode_all", failing)
    with pytest.raises(KeyboardInterrupt):
        pack()
    with pytest.raises(UserError, match="unfinished"):
        pack_format.read(Path("pack"), "train")
    write(Path("pack/train.images"), Path("pack/train.images").read_bytes()[:-10])
    sizes[:] = [16] * 3
    pack()
    assert sum(size for size in sizes[3:] if size > 1) == 42 - 15 + 4
    assert records("train") == records("train", "whole")
    before = snapshot(Path("pack"))
    pack()
    assert snapshot(Path("pack")) == before


@pytest.mark.parametrize("name", ["train.images", "train.index", "pack.json"])
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_pack_is_refused(pack, name, damage):
    pack()
    path = Path("pack", name)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.unlink()
    if damage != "remove":
        write(path, data if damage == "flip" else data[: len(data) // 2])
    with pytest.raises(UserError, match=name):
        records("train")


def test_a_newer_format_is_refused(pack):
    pack()
    write(Path("pack/pack.json"), json.dumps({"kind": "trainer pack", "format": 4}))
    with pytest.raises(UserError, match="upgrade"):
        records("train")


def test_unreadable_files_are_listed_and_validation_keeps_their_place(pack):
    bad = [write(Path("source", split, "a/bad.jpg"), b"no") for split in ("train", "val")]
    assert pack()["unreadable"] == list(map(str, bad))
    assert (len(records("train")), len(records("val"))) == (42, 5)


def test_nothing_else_is_ever_replaced(pack):
    pack()
    write(Path("mine/train.images"), "mine")
    before = snapshot(Path())
    for words, message in (
        ("output=mine", "already holds"),
        ("output=source/packed", "inside the data set"),
        ("quality=50", "other settings"),
    ):
        with pytest.raises(UserError, match=message):
            pack(words)
    assert snapshot(Path()) == before


def test_free_space_is_checked_first(pack, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(UserError, match="needs about"):
        pack()
    assert not list(Path("pack").glob("*.images"))


def test_the_gpu_reads_every_training_record_and_small_lossless_images_stay_exact(pack):
    small, large = textured(30, 40), textured(90, 120)
    files = {
        "small.png": (encoded(small, "PNG"), b"RAW8"),
        "small.webp": (encoded(small, "WEBP", lossless=True), b"RAW8"),
        "small.bmp": (encoded(small, "BMP"), b"RAW8"),
        "lossy.webp": (encoded(small, "WEBP"), b"TILE"),
        "small.jpg": (encoded(small, quality=20), b"TILE"),
        "large.png": (encoded(large, "PNG"), b"TILE"),
        "dot.jpg": (encoded(small[:2, :2]), b"RAW8"),
    }
    for name, (data, _) in files.items():
        write(Path("source/train/a", name), data)
    pack()
    packed = records("train")
    for name, (_, magic) in files.items():
        assert packed[f"train/a/{name}"][:4] == magic
    for name in ("small.png", "small.webp", "small.bmp"):
        np.testing.assert_array_equal(whole(open_photo(packed[f"train/a/{name}"])), small)
    assert take_census(pack_format.read(Path("pack"), "train")).gpu_share == 1


def test_a_test_split_keeps_its_bytes_and_every_row_knows_its_source(pack):
    write_classes(Path("source/test"), ["a", "b"], 3, seed=5, size=(90, 120))
    write(Path("source/train/a/00.jpg"), b"unreadable, so later rows move up")
    assert pack()["images"] == {"train": 42, "val": 4, "test": 6}
    for name, record in records("test").items():
        assert record == Path("source", name).read_bytes()
    some = pack_format.read(Path("pack"), "train").select(np.array([40, 0, 7]))
    hashes = [xxhash.xxh3_64_intdigest(Path("source", name).read_bytes()) for name in some.names()]
    assert pack_format.source_digests(some).tolist() == hashes


def edit_in_place(path):
    """Another picture of the same size and dates."""
    before = path.stat()
    other = encoded(textured(20, 20, seed=99), quality=30)
    path.write_bytes(other.ljust(before.st_size, b"\0"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


@pytest.mark.parametrize("name", ["train/b/13.jpg", "val/a/1.jpg"])
def test_any_changed_file_is_noticed_and_a_touched_one_is_not(pack, name, monkeypatch):
    monkeypatch.setattr("trainer.data.index.READ", 0)  # as for most files of a large set
    pack()
    Path("source", name).touch()
    pack()
    edit_in_place(Path("source", name))
    with pytest.raises(UserError, match="have changed"):
        pack()


def test_deep_images_are_scaled_alike_in_every_split(trainer):
    for split, count in (("train", 4), ("val", 1)):
        for label in "ab":
            for number in range(count):
                grey = textured(24, 24, [number, count, ord(label)])[..., 0].astype(np.uint16) * 4
                write(Path("deep", split, label, f"{number}.png"), encoded(grey, "PNG"))
    trainer("pack", "data.root=deep", "output=pack", "data.workers=0")
    assert measure_decoding(pack_format.read(Path("pack"), "train")).white_level == 1023
    for name, record in records("train").items():
        expected = np.asarray(Image.open(Path("deep", name))) / 1023 * 255
        assert abs(whole(open_photo(record))[..., 0] - expected).max() <= 0.5


@pytest.fixture
def old_pack(pack, released):
    """Version 0.1.0 kept the bytes of the small photos."""
    released("pack", "data.root=source", "output=pack", "short_side=48", "data.workers=0")


def test_a_pack_of_the_first_release_is_read_and_never_replaced(old_pack, pack):
    before = snapshot(Path("pack"))
    index = pack_format.read(Path("pack"), "train")
    assert take_census(index).gpu_share == 40 / 42
    assert pack_format.source_digests(index) is None
    assert not open_splits(settings("data.root=pack").data).data_record.complete
    with pytest.raises(UserError, match="an earlier version"):
        pack()
    assert snapshot(Path("pack")) == before


def advice_for(root, monkeypatch):
    monkeypatch.setattr("trainer.training.pack_advice.triton_obstacle", lambda _: None)
    data = settings(f"data.root={root}").data
    index = open_splits(data).train
    return pack_advice(index, data, torch.device("cuda"))


def follow(advice, trainer):
    program, *words = shlex.split(re.search("`(.*)`", advice)[1])
    assert program == "trainer"
    return trainer(*words, "data.workers=0")["output"]


def test_the_advice_to_pack_files_works_when_followed(pack, trainer, monkeypatch):
    Path("source").rename("my photos")
    advice = advice_for("my photos", monkeypatch)
    output = follow(advice, trainer)
    assert shlex.quote(f"data.root={output}") in advice
    assert advice_for(output, monkeypatch) is None


def test_the_advice_to_pack_an_old_pack_again_loses_no_detail(old_pack, trainer, monkeypatch):
    output = follow(advice_for("pack", monkeypatch), trainer)
    assert advice_for(output, monkeypatch) is None
    old, new = records("train"), records("train", output)
    assert [name for name in old if old[name] != new[name]] == [
        f"train/small/{number}.jpg" for number in range(2)
    ]
    assert records("val") == records("val", output)


def test_images_that_were_away_for_a_while_are_packed_on_the_next_try(pack, monkeypatch):
    pack("output=whole")
    encode = pack_writer.encode_all

    def failing(encoding, split, locations):
        results = encode(encoding, split, locations)
        if len(locations) == 16 and "/b/" not in locations[0].path:
            return [(b"", "input/output error"), *results[1:]]
        if len(locations) > 1:
            raise KeyboardInterrupt
        return results

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pack_writer, "encode_all", failing)
        pack()
    assert np.fromfile("pack/train.journal", pack_writer.JOURNAL)["unreadable"].sum() == 2
    assert pack()["unreadable"] == []
    assert records("train") == records("train", "whole")


def test_a_pack_of_32_bit_images_opens(trainer):
    for number in range(8):
        grey = textured(24, 24, number)[..., 0].astype(np.int32) << 12
        write(Path("deep", "ab"[number % 2], f"{number}.tif"), encoded(grey, "TIFF"))
    trainer("pack", "data.root=deep", "output=pack", "data.workers=0")
    assert measure_decoding(pack_format.read(Path("pack"), "train")).white_level == 2**20 - 1


def test_a_write_that_fails_names_its_file(trainer, photos):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"cannot write pack/\w+\.images"):
            trainer("pack", f"data.root={photos}", "output=pack", "data.workers=0")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
