import argparse
import csv
import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torchvision
from PIL import Image
from torchvision import transforms

import trainer as package
from tests.photos import tinted, write, write_classes
from tests.runs import SMALL, TINY
from trainer import cli
from trainer.data.builtin.imagenet import WNIDS
from trainer.evaluation.classifier import Classifier, Inference
from trainer.system.errors import UserError
from trainer.system.hardware import choose_runtime
from trainer.weights.sources import read_weights


def by_class(prediction):
    return dict(zip(prediction["classes"], prediction["probabilities"], strict=True))


@pytest.mark.parametrize("crops", [1, 10])
def test_published_inceptionv3_gives_the_expected_answers(
    trainer, real_data, published_weights, crops
):
    with (real_data / "imagenet/inceptionv3_expected.tsv").open() as file:
        rows = list(csv.reader(file, delimiter="\t"))[1:][:: 1 if crops == 1 else 16]
    paths = ",".join(str(real_data / "imagenet/photos" / row[0]) for row in rows)
    result = trainer(
        "predict", "checkpoint=pretrained:inceptionv3", f"images=[{paths}]", f"crops={crops}"
    )
    for got, (name, *expected) in zip(result, rows, strict=True):
        wnid, probability = expected[:2] if crops == 1 else expected[2:]
        assert (got["classes"][0], got["probabilities"][0]) == (
            wnid,
            pytest.approx(float(probability), abs=5e-4),
        )
        assert name[:9] in got["classes"]


def test_files_folders_globs_and_python_agree(trainer, finished_run, photos):
    folder = photos / "val/red"
    results = [
        trainer("predict", f"checkpoint={finished_run}", f"images={images}")
        for images in (folder, f"{folder}/*.jpg", f"[{folder}/0.jpg,{folder}]", f"{folder}/")
    ]
    model = package.load(finished_run)
    assert results == [model.predict(folder)] * 4
    assert model.predict(f"{photos}/val/**") == model.predict(photos / "val")
    assert [Path(item["path"]).name for item in results[0]] == ["0.jpg", "1.jpg", "2.jpg"]
    for item in results[0]:
        assert item["probabilities"] == sorted(item["probabilities"], reverse=True)
        assert sum(item["probabilities"]) == pytest.approx(1)


@pytest.mark.parametrize("crop", [64, 224, 299, 600, 4000])
def test_a_pass_holds_no_more_pixels_at_a_larger_crop(finished_run, crop):
    runtime = choose_runtime("cpu", "fp32")
    member = Classifier.of(read_weights(str(finished_run)), runtime.device, crop)
    views = Inference([member], runtime).views_per_pass
    assert views == 1 or 1 < views <= min(128, 128 * (224 / crop) ** 2)


def test_one_bad_file_does_not_lose_the_others(trainer, finished_run, capsys):
    write(Path("set/good.jpg"), tinted(0, 0))
    write(Path("set/bad\x1b[2J.jpg"), "no")
    result = trainer("predict", f"checkpoint={finished_run}", "images=set", "output=sheet.png")
    assert [item["path"] for item in result] == ["set/good.jpg"]
    assert "set/bad\\x1b[2J.jpg" in capsys.readouterr().err


def test_every_awkward_real_file_gets_a_label(trainer, finished_run, real_data, awkward_files):
    files = set(awkward_files)
    result = trainer("predict", f"checkpoint={finished_run}", f"images={real_data / 'odd'}")
    assert [path.name for path in files - {Path(item["path"]) for item in result}] == [
        "monkey12.jpg"
    ]


def test_an_ensemble_averages_networks_of_different_sizes(trainer, finished_run, photos):
    trainer(
        *TINY,
        "epochs=1",
        "model=inceptionv2",
        "data.crop=40",
        f"data.root={photos}",
        "output=other",
    )
    first, second, both = (
        by_class(
            trainer("predict", f"checkpoint={item}", f"images={photos}/val/red/0.jpg", "crops=144")[
                0
            ]
        )
        for item in (finished_run, "other", f"[{finished_run},other]")
    )
    assert both == pytest.approx({name: (first[name] + second[name]) / 2 for name in first})


@pytest.fixture(scope="module")
def formula_run(trainer, tmp_path_factory):
    root, run = tmp_path_factory.mktemp("set"), tmp_path_factory.mktemp("run")
    for split in ("train", "val"):
        write_classes(root / split, ["=1+1", "@x", 'é,"y"'], 3)
    trainer(*SMALL, "epochs=1", "optimizer.lr=0", f"data.root={root}", f"output={run}")
    return root, run


def test_an_ensemble_needs_the_same_classes(trainer, finished_run, formula_run):
    with pytest.raises(UserError, match="different classes"):
        trainer("eval", f"checkpoint=[{finished_run},{formula_run[1]}]", "data.root=.")


def read_csv(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_names_stay_text_in_a_spreadsheet(trainer, formula_run):
    root, run = formula_run
    result = trainer("predict", f"checkpoint={run}", f"images={root}/val", "output=a.csv")
    assert {row["class"] for row in read_csv("a.csv")} == {"'=1+1", "'@x", 'é,"y"'}
    trainer("predict", f"checkpoint={run}", f"images={root}/val", "output=a.json")
    assert json.loads(Path("a.json").read_text()) == result


def test_the_report_agrees_with_predict(trainer, formula_run):
    root, run = formula_run
    score = trainer("eval", f"checkpoint={run}", f"data.root={root}", "output=report")
    guesses = trainer("predict", f"checkpoint={run}", f"images={root}/val")
    wrong = sum(Path(item["path"]).parent.name != item["classes"][0] for item in guesses)
    assert 0 < wrong == round(9 - 9 * score["top1"] / 100)
    assert sum(int(row["correct"]) for row in read_csv("report/per_class.csv")) == 9 - wrong
    assert sum(int(row["images"]) for row in read_csv("report/confused_pairs.csv")) == wrong
    assert Image.open("report/mistakes.png").width == 8 + 200 * min(6, wrong)


def test_no_output_replaces_a_photo_or_a_checkpoint(trainer, finished_run, photos):
    Image.new("RGB", (4, 4)).save("mine.png")
    shutil.copy(finished_run / "best.pt", "mine.pt")
    write(Path("mine.safetensors"), "weights")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    images = f"images={photos}/val/red"
    for command in (
        ["predict", images],
        ["filters"],
        ["export"],
        ["neighbors", images, f"data.root={photos}"],
    ):
        for path in before:
            with pytest.raises(UserError, match=path.name):
                trainer(*command, "checkpoint=mine.pt", f"output={path}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert trainer("filters", "checkpoint=mine.pt") == trainer("filters", "checkpoint=mine.pt")


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(0)
    return torchvision.models.resnet18().eval()


def resnets_answer(resnet, path):
    steps = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    with torch.no_grad():
        best = (
            resnet(steps(transforms.functional.pil_to_tensor(Image.open(path)))[None])
            .softmax(1)
            .max(1)
        )
    return WNIDS[best.indices], pytest.approx(float(best.values), rel=0.02)


@pytest.mark.parametrize("source", ["examples", "timm", "bare", "safetensors", "pretrained"])
def test_other_trainers_files_load(trainer, resnet, photos, source, monkeypatch):
    tensors, words = resnet.state_dict(), ["checkpoint=a.pth"]
    named = ["model=torchvision", "model.arch=resnet18"]
    if source == "examples":
        wrapped = {
            name.replace("layer1.", "layer1.module."): item for name, item in tensors.items()
        }
        torch.save({"epoch": 1, "arch": "resnet18", "state_dict": wrapped}, "a.pth")
    elif source == "timm":
        wrapped = {f"module._orig_mod.{name}": item for name, item in tensors.items()}
        torch.save(
            {"arch": "resnet18", "state_dict": wrapped, "args": argparse.Namespace(a=1)}, "a.pth"
        )
    elif source == "bare":
        torch.save(tensors, "a.pth")
        words += named
    elif source == "safetensors":
        safetensors.torch.save_file(tensors, "a.safetensors")
        words = ["checkpoint=a.safetensors", *named]
    else:
        monkeypatch.setenv("TORCH_HOME", "torch")
        Path("torch/hub/checkpoints").mkdir(parents=True)
        name = Path(torchvision.models.ResNet18_Weights.DEFAULT.url).name
        torch.save(tensors, f"torch/hub/checkpoints/{name}")
        words = ["checkpoint=pretrained:resnet18"]
    path = photos / "val/red/0.jpg"
    (got,) = trainer("predict", *words, f"images={path}")
    assert (got["classes"][0], got["probabilities"][0]) == resnets_answer(resnet, path)


def test_pickled_code_is_never_run(trainer):
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    torch.save({"state_dict": Payload()}, "a.pth")
    with pytest.raises(UserError, match="Python objects"):
        trainer("filters", "checkpoint=a.pth")
    assert not Path("ran").exists()


def test_rows_that_go_to_a_file_are_not_printed(finished_run, photos, capsys):
    cli.run(["predict", f"checkpoint={finished_run}", f"images={photos}/val", "output=a.csv"])
    assert capsys.readouterr().out == "wrote 9 predictions to a.csv\n"
