"""`data.exclude` with a table of images, as `trainer audit` writes one."""

import json
import shutil
import time
from pathlib import Path

import pytest

from tests.data.sets import after_each_advice, build, counts, found, rows
from tests.photos import write
from trainer.analysis.outputs import write_csv
from trainer.config.data import DataConfig
from trainer.data import cache
from trainer.data.dataset import data_folders, find_dataset
from trainer.data.record import DataRecord
from trainer.data.splits import open_splits
from trainer.system.errors import UserError

TABLE = Path("audit/suspects.csv")


@pytest.fixture
def root(tmp_path):
    return build(tmp_path / "set", "{a,b}/{0..2}.jpg")


def audited(*names):
    write_csv(TABLE, ["path", "class", "predicted"], [(name, "a", "b") for name in names])
    return TABLE


def training_names(root, **settings):
    return set(found(root, **settings).splits["train"].names())


@pytest.mark.parametrize("form", ["folders", "table", "zip"])
def test_exactly_the_listed_images_are_left_out(root, form):
    odd = ["a/[01].jpg", "a/*.jpg", "-c/é, x;y.jpg", " d/0.jpg"]
    build(root, *odd, "{-c, d}/1.jpg")
    if form == "table":
        odd.pop()  # The spaces round a label file's cell are no part of it.
        listed = [(name, name[:2]) for name in [*odd, "a/0.jpg", "a/1.jpg", "b/0.jpg"]]
        write(root / "train.csv", "".join(f'"{name}",{label}\n' for name, label in listed))
    if form == "zip":
        root = shutil.make_archive("set", "zip", root)
        odd = [f"set.zip/{name}" for name in odd]
    everything = training_names(root)
    assert everything > set(odd)
    assert training_names(root, exclude=audited(*odd)) == everything - set(odd)
    assert f"leaves out {len(odd)} listed images" in " ".join(found(root, exclude=TABLE).notes)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffpath;class;margin\r\na/0.jpg;a;0,5\r\n;;\r\nb/x,y.jpg;b;0,25\r\n",
        'sep=,\nChecked on Monday,\nclass,Path\na,a/0.jpg \nb,"b/x,y.jpg"',
        "path\tclass\na/0.jpg\ta\nb/x,y.jpg\tb\na/0.jpg\ta\n",
        "path\na/0.jpg\nb/x,y.jpg\n",
        'path,note\na/0.jpg,"dark,\nand blurred"\n"b/x,y.jpg",\nTotal,2\n',
    ],
)
def test_the_table_may_have_been_through_a_spreadsheet(root, text):
    everything = training_names(build(root, "b/x,y.jpg"))
    kept = training_names(root, exclude=write(TABLE, text).absolute())
    assert everything - kept == {"a/0.jpg", "b/x,y.jpg"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path\na/0.jpg\na/9.jpg\n", "suspects.csv line 3 lists 'a/9.jpg', which is no image"),
        ("path\na\n", "line 2 lists 'a', which is no image"),
        ("path,class\n,a\n", "line 2 has no path"),
        ('path,note\na/0.jpg,"dark\na/1.jpg,\n', "line 2 is not CSV"),
        ("path\n#1/0.jpg\n", "line 2 lists '#1/0.jpg'"),
        ("file\na/0.jpg\n", "no column headed path"),
    ],
)
def test_a_table_that_cannot_be_followed_is_refused(root, text, message):
    with pytest.raises(UserError, match=message):
        found(root, exclude=write(TABLE, text))


def test_a_row_may_name_an_image_of_a_split_that_is_not_asked_for(tmp_path):
    root = build(tmp_path / "set", "{train,val}/{a,b}/{0,1}.jpg")
    data = DataConfig(root=str(root), exclude=[str(audited("train/a/0.jpg", "val/b/0.jpg"))])
    assert counts(find_dataset(data, ("val",))) == "val a=2 b=1"


def test_the_cache_hides_no_edit_of_the_table(root, monkeypatch):
    monkeypatch.setattr(cache, "SETTLE_NANOSECONDS", 20_000_000)
    time.sleep(0.05)
    assert counts(found(root, exclude=audited("a/0.jpg"))) == "train a=2 b=3"
    assert counts(found(root, exclude=audited("b/0.jpg"))) == "train a=3 b=2"
    assert counts(found(root, exclude=audited())) == "train a=3 b=3"


def test_an_answer_keeps_the_table(root):
    build(root, "docs/0.jpg")
    expected = ["train a=2 b=3", "train a=2 b=3 docs=1"]
    assert after_each_advice(root, exclude=audited("a/0.jpg")) == expected


def test_a_table_inside_the_root_is_only_a_file_to_leave_out(root):
    dataset = found(root, exclude=write(root / "suspects.csv", "path\na/0.jpg\n"))
    assert counts(dataset) == "train a=3 b=3"
    assert "move it out of the data set" in " ".join(dataset.notes)


def test_a_run_resumes_without_the_table(root):
    labels = write(root / "mine.csv", rows("a/{0..2}.jpg,x", "b/{0..2}.jpg,y"))
    data = DataConfig(root=str(root), train=str(labels), exclude=[str(audited("a/0.jpg"))])
    first = open_splits(data)
    TABLE.unlink()
    again = open_splits(data, resumed=DataRecord.from_json(json.loads(json.dumps(first.record()))))
    assert (again.train.names(), again.val.names()) == (first.train.names(), first.val.names())
    assert len(again.train) + len(again.val) == 5
    assert root in data_folders(data)
    with pytest.raises(UserError, match=r"suspects\.csv does not exist"):
        open_splits(data)
