import json
import shutil
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.photos import snapshot, write, write_classes
from tests.runs import TINY
from trainer.data.codecs.decode import open_photo, whole
from trainer.data.layouts.scan import scan
from trainer.data.pack import pack_writer
from trainer.data.storage import read
from trainer.system.errors import UserError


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
    index = scan(Path(folder), split)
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
    assert trainer(*TINY, "epochs=1", "data.root=pack")["images"] == 4


def test_an_interrupted_pack_is_refused_and_then_continues(pack, monkeypatch):
    pack("output=whole")
    encode, sizes = pack_writer._encode, []

    def failing(encoding, split, locations):
        sizes.append(len(locations))
        if sizes.count(16) == 2:
            sizes.append(16)
            raise KeyboardInterrupt
        return encode(encoding, split, locations)

    monkeypatch.setattr(pack_writer, "_encode", failing)
    with pytest.raises(KeyboardInterrupt):
        pack()
    with pytest.raises(UserError, match="unfinished"):
        scan(Path("pack"), "train")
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
    write(Path("pack/pack.json"), json.dumps({"kind": "trainer pack", "format": 2}))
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
