"""No command replaces a file that it did not write, and each can be run twice."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.photos import encoded, textured, write
from trainer.analysis import predictions, report
from trainer.system.errors import UserError

HEADER = '"path","rank","class","name","probability"\r\n'
OURS = HEADER + '"a.jpg",1,"red","red",0.75\r\n'
PREDICTION = {"path": "a.jpg", "classes": ["red"], "names": ["red"], "probabilities": [0.75]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", ""),
        ("labels.csv", "path,class\na.jpg,red\n"),
        ("labels.csv", "path,rank,class,name,probability\r\na.jpg,1,red,red,0.75\r\n"),
        ("labels.CSV", HEADER),
        ("labels.csv", OURS + "b.jpg,1,red,red,1\r\n"),
        ("labels.csv", OURS + '"checked up to here"\r\n'),
        ("labels.csv", OURS.replace('"red"', '"blue"', 1)),
        ("labels.csv", OURS.replace("0.75", '"sure"')),
        ("labels.json", "[]\n"),
        ("labels.json", json.dumps({"a.jpg": "red"})),
        ("labels.json", json.dumps([{"path": "a.jpg", "label": "red"}], indent=2) + "\n"),
        ("labels.json", json.dumps([PREDICTION | {"note": "mine"}], indent=2) + "\n"),
        ("labels.json", json.dumps([PREDICTION | {"classes": ["blue"]}], indent=2) + "\n"),
        ("labels.json", json.dumps([PREDICTION, 5], indent=2) + "\n"),
        ("photo.png", encoded(textured(8, 8), "PNG")),
    ],
)
def test_predict_keeps_a_users_file(trainer, name, text):
    before = write(Path(name), text).read_bytes()
    with pytest.raises(UserError, match=f"{name} exists"):
        trainer("predict", "checkpoint=none", "images=none", f"output={name}")
    assert Path(name).read_bytes() == before


def test_a_dangling_link_is_kept():
    Path("labels.csv").symlink_to("unmounted/labels.csv")
    with pytest.raises(UserError, match="exists"):
        predictions.check_file(Path("labels.csv"))


@pytest.mark.parametrize("suffix", [".csv", ".json"])
@settings(max_examples=30)
@given(st.text(), st.text(), st.floats(0, 1, width=32))
def test_predictions_with_any_text_are_recognised(tmp_path_factory, suffix, path, name, value):
    output = tmp_path_factory.getbasetemp() / f"own{suffix}"
    prediction = {"path": path, "classes": [name], "names": [name], "probabilities": [value]}
    predictions.write(output, [prediction])
    assert predictions.check_file(output) == suffix


@pytest.mark.parametrize("name", [*report.HEADERS, report.CONFUSION, report.MISTAKES])
def test_the_report_keeps_a_users_file_and_writes_nothing(trainer, photos, name):
    write(Path("report", name), "number,class,name,images,correct,top1\n0,red,red,1,1,100\n")
    with pytest.raises(UserError, match=f"{name} exists"):
        trainer("eval", "checkpoint=none", f"data.root={photos}", "output=report")
    assert [path.name for path in Path("report").iterdir()] == [name]


def test_neighbors_replaces_only_its_own_json(trainer, finished_run, photos):
    query = f"images={photos}/val/red/0.jpg"
    command = "neighbors", f"checkpoint={finished_run}", f"data.root={photos}", query
    for top in (2, 1):
        result = trainer(*command, "data.workers=0", f"top={top}", "output=near.json")
        assert json.loads(Path("near.json").read_text()) == result
    write(Path("mine.json"), json.dumps([{"path": "a", "neighbors": ["b"]}], indent=2) + "\n")
    with pytest.raises(UserError, match=r"mine\.json exists"):
        trainer(*command, "output=mine.json")


@pytest.mark.parametrize("command", ["predict", "explain", "filters"])
def test_nothing_is_written_among_the_training_images(trainer, finished_run, photos, command):
    images = [] if command == "filters" else [f"images={photos}/val/red/0.jpg"]
    output = photos / "train/red/picture.png"
    with pytest.raises(UserError, match="inside the data set"):
        trainer(command, f"checkpoint={finished_run}", *images, f"output={output}")
    assert not output.exists()


def test_an_output_that_cannot_be_written_is_refused_before_the_work():
    write(Path("file"), "")
    with pytest.raises(UserError, match="cannot write"):
        report.check_folder(Path("file/report"))
