import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
from PIL import Image

import trainer as package
from tests.photos import encoded, textured, write, write_classes
from tests.runs import SMALL, TINY
from trainer.system.errors import UserError
from trainer.weights import export
from trainer.weights.sources import read_weights

EXAMPLE = Path(__file__).parents[2] / "examples" / "onnx_predict.py"
ALONE = """
import runpy, sys
sys.modules["trainer"] = sys.modules["torch"] = None
del sys.argv[0]
runpy.run_path(sys.argv[0])
"""


def assert_the_example_agrees(file, predictions):
    paths = [each["path"] for each in predictions]
    printed = subprocess.check_output(
        [sys.executable, "-c", ALONE, EXAMPLE, file, *paths], text=True
    )
    for line, each in zip(printed.splitlines(), predictions, strict=True):
        share, name, _ = line.split("\t")
        assert name == each["names"][0], line
        assert float(share[:-1]) == pytest.approx(100 * each["probabilities"][0], abs=0.1), line


@pytest.mark.parametrize(
    "words",
    ["model=googlenet", "model=alexnet recipe=paper data.crop=64 model.std=[0.01,0.02,0.01]"],
)
def test_exports_give_predicts_answers(trainer, photos, words):
    trainer(*TINY, "epochs=1", *words.split(), f"data.root={photos}", "output=run")
    asked = f"images={photos}/val/*/[01].jpg"
    expected = trainer("predict", "checkpoint=run", asked)
    for name in ("a.onnx", "a.safetensors"):
        trainer("export", "checkpoint=run", f"output={name}")
    assert trainer("predict", "checkpoint=a.safetensors", asked) == expected
    assert not [name for name in safetensors.torch.load_file("a.safetensors") if "aux" in name]
    assert_the_example_agrees("a.onnx", expected)
    for got, each in zip(trainer("predict", "checkpoint=a.onnx", asked), expected, strict=True):
        assert got["probabilities"] == pytest.approx(each["probabilities"], abs=1e-3)
    assert b"site-packages" not in Path("a.onnx").read_bytes()
    export.check_destination(Path("a.onnx"))


@pytest.fixture(scope="module")
def small_run(private_cache, trainer, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    trainer(*SMALL, f"data.root={photos}", f"output={folder}")
    return folder


def test_the_example_prepares_turned_transparent_and_odd_photos_as_predict_does(trainer, small_run):
    random = np.random.default_rng(0)
    for number in range(48):
        image = Image.fromarray(textured(*random.integers(20, 200, 2), seed=number))
        exif = Image.Exif()
        exif[0x0112] = 1 + number % 8
        if number % 3 == 0:
            image.putalpha(Image.linear_gradient("L").resize(image.size))
        elif number % 5 == 0:
            image = Image.fromarray(np.asarray(image)[..., 0].astype(np.uint16) * 200)
        kind = "JPEG" if image.mode == "RGB" else "PNG"
        write(Path(f"odd/{number}.{kind}"), encoded(image, kind, exif=exif))
    trainer("export", f"checkpoint={small_run}", "output=a.onnx")
    assert_the_example_agrees("a.onnx", trainer("predict", f"checkpoint={small_run}", "images=odd"))


def test_int8_is_scored_as_eval_scores_it_and_needs_no_plugin(trainer, small_run, photos):
    data = f"data.root={photos}", "data.workers=0"
    words = "export", f"checkpoint={small_run}", "output=a.onnx", "quantize=true", *data
    result = trainer(*words)
    assert result["top1_before"] == trainer("eval", f"checkpoint={small_run}", *data)["top1"]
    command = sys.executable, "-m", "trainer", "eval", "checkpoint=a.onnx", *data, "json=true"
    assert json.loads(subprocess.check_output(command))["top1"] == result["top1"]
    graph = onnx.load("a.onnx").graph
    assert {each.data_type for each in graph.initializer if len(each.dims) == 4} == {
        onnx.TensorProto.INT8
    }
    export.check_destination(Path("a.onnx"))
    assert str(Path.cwd().parent).encode() not in Path("a.onnx").read_bytes()


def test_an_int8_file_that_has_lost_too_much_is_not_written(trainer, backbone, photos):
    # Two huge channels that cancel: fp32 is unharmed, and int8 has no levels left for the others.
    weights = read_weights(str(backbone))
    tensors = {name: value.clone() for name, value in weights.tensors.items()}
    tensors["body.3.weight"][:2], tensors["body.3.bias"][:2] = 0, 1e4
    tensors["head.weight"][:, :2] = 0
    export.write_safetensors(replace(weights, tensors=tensors), Path("a.safetensors"))
    words = "checkpoint=a.safetensors", f"data.root={photos}", "data.workers=0"
    with pytest.raises(UserError, match=r"to 33\.33%"):
        trainer("export", *words, "quantize=true", "output=a.onnx")
    assert not Path("a.onnx").exists()


def test_what_an_onnx_file_cannot_do_is_said(trainer, small_run, photos):
    trainer("export", f"checkpoint={small_run}", "output=a.onnx")
    write(Path("b.onnx"), "notes")
    data, image = f"data.root={photos}", f"images={photos}/val/red/0.jpg"
    for words, named in (
        (["init=a.onnx", data], "ONNX"),
        (["explain", "checkpoint=a.onnx", image, "output=a.png"], "ONNX"),
        (["predict", "checkpoint=a.onnx", image, "data.crop=48"], "32 pixels"),
        (["predict", "checkpoint=b.onnx", image], r"b\.onnx"),
        (["eval", "checkpoint=a.onnx", f"{data}/train", "split=val"], "validation split"),
    ):
        with pytest.raises(UserError, match=named):
            trainer(*words)
    with pytest.raises(UserError, match="ONNX"):
        package.load("a.onnx").features(photos / "val")


def test_a_file_that_disagrees_with_pytorch_is_not_written(trainer, small_run, monkeypatch):
    def wrong(model):
        model.head.bias += 1
        return model

    monkeypatch.setattr(export, "layer_by_layer", wrong)
    with pytest.raises(UserError, match="differ from PyTorch's by 1"):
        trainer("export", f"checkpoint={small_run}", "output=a.onnx")
    assert not list(Path().iterdir())


def test_only_our_own_onnx_file_is_replaced(trainer, small_run):
    def onnx_file(name, producer, **metadata):
        model = onnx.ModelProto(producer_name=producer)
        onnx.helper.set_model_props(model, metadata)
        return write(Path(name), model.SerializeToString())

    export.check_destination(onnx_file("ours.onnx", "pytorch", trainer_format="1"))
    trainer("export", f"checkpoint={small_run}", "output=ours.safetensors")
    for path in (
        onnx_file("theirs.onnx", "pytorch"),
        onnx_file("quantised.ONNX", "onnx.quantize", trainer_format="1"),
        write(Path("notes.onnx"), "trainer_format"),
        Path("ours.safetensors"),
    ):
        before = path.read_bytes()
        with pytest.raises(UserError, match=path.name):
            trainer("export", f"checkpoint={small_run}", f"output={path}")
        assert path.read_bytes() == before


@pytest.mark.parametrize("new", [{}, {"whole": True}, {"mirrors": False}, {"white_level": 1023}])
def test_an_export_keeps_its_whole_preprocessing(finished_run, new):
    weights = read_weights(str(finished_run))
    weights = replace(weights, preprocessing=replace(weights.preprocessing, **new))
    export.write_safetensors(weights, Path("a.safetensors"))
    exported = read_weights("a.safetensors")
    assert exported.preprocessing.as_dict() == weights.preprocessing.as_dict()
    assert (exported.model, exported.data_record) == (weights.model, weights.data_record)
    with safetensors.safe_open("a.safetensors", "pt") as file:
        assert file.metadata()["trainer_format"] == "3"


def test_an_export_knows_its_held_out_images_but_not_their_names(trainer):
    write_classes(Path("secret_folder"), ["x", "y"], 10)
    for path in list(Path("secret_folder").glob("*/*.jpg")):
        path.rename(path.with_stem(f"secret_name{path.stem}"))
    trainer(*SMALL, "epochs=1", "data.root=secret_folder", "output=run")
    trainer("export", "checkpoint=run", "output=a.safetensors")
    assert b"secret" not in Path("a.safetensors").read_bytes()
    scores = trainer("eval", "checkpoint=a.safetensors", "data.root=secret_folder")
    assert scores["images"] == 2


# One process trains, exports and predicts, and also reads the newer export that it is given.
RELEASED = """
import sys
from trainer import cli
photos, *tiny = sys.argv[1:]
for words in (
    [*tiny, "epochs=1", f"data.root={photos}", "output=old"],
    ["export", "checkpoint=old", "output=old.safetensors"],
    ["predict", "checkpoint=old", f"images={photos}/val"],
):
    cli.run([*words, "json=true"])
"""


def test_a_released_versions_run_and_export_give_its_own_answers(trainer, each_release, photos):
    expected = json.loads(each_release.python(RELEASED, photos, *TINY).splitlines()[-1])
    for name in ("old", "old.safetensors"):
        got = trainer("predict", f"checkpoint={name}", f"images={photos}/val")
        for row, wanted in zip(got, expected, strict=True):
            assert row["classes"] == wanted["classes"]
            assert row["probabilities"] == pytest.approx(wanted["probabilities"], abs=1e-6)
