"""Every way to ask for a run gives one plan, and a run notices what has changed under it."""

import io
import shlex
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import hypothesis
import pytest
import torch
import yaml
from hypothesis import strategies as st

import trainer as package
from tests.photos import snapshot, write, write_classes
from tests.runs import SMALL, load, metrics, stopped_at_pause
from trainer import UserError, cli
from trainer.training.stepper import Stepper

PLUGINS = next(word for word in SMALL if word.startswith("plugins="))
QUICK = [PLUGINS, "device=cpu", "precision=fp32", "data.workers=0", "log=[]", "epochs=1"]
NETWORKS = [
    "model=small",
    "model=small model.width=8 augment.normalize=symmetric",
    # Its own mean is 127.5, and its own filter is bicubic.
    "model=timm model.arch=test_resnet data.crop=32",
    "model=torchvision model.arch=squeezenet1_1 data.crop=32",
    "model=googlenet data.crop=32",
    "init={small}",
    "init={timm}",
    "init={timm} augment.interpolation=nearest",
]


@pytest.fixture(scope="module")
def places(private_cache, tmp_path_factory, trainer):
    """Sets of two sizes, and runs to start from."""
    root = tmp_path_factory.mktemp("plans")
    for name, count in (("few", 6), ("more", 12)):
        write_classes(root / name, ["a", "b", "c"], count)
    for name, network in (("small", NETWORKS[0]), ("timm", NETWORKS[2])):
        trainer(*QUICK, *network.split(), f"data.root={root / 'few'}", f"output={root / name}")
    return {path.name: path for path in root.iterdir()}


def printed(*words):
    with redirect_stdout(io.StringIO()) as text:
        cli.run([*words, "--cfg", "job"])
    return text.getvalue()


def plan_in(folder):
    saved = load(folder)
    return saved["config"] | {"output": None, "json": None}, saved["preprocessing"]


@hypothesis.settings(max_examples=10, suppress_health_check=list(hypothesis.HealthCheck))
@hypothesis.given(
    network=st.sampled_from(NETWORKS),
    recipe=st.sampled_from(["standard", "fast", "best"]),
    teacher=st.sampled_from(["", "teacher={small}"]),
    size=st.sampled_from(["few", "more"]),
)
@hypothesis.example(NETWORKS[2], "standard", "", "more")
@hypothesis.example("init={timm}", "fast", "teacher={small}", "few")
def test_every_way_to_ask_gives_one_plan(
    trainer, places, tmp_path_factory, network, recipe, teacher, size
):
    chosen = f"{network} recipe={recipe} {teacher} data.root={{{size}}}"
    words = [*QUICK, *chosen.format(**places).split()]
    folder, step, batches = tmp_path_factory.mktemp("ways"), Stepper.__call__, []

    def noting(stepper, inputs, *others):
        images, _ = stepper.learner.augmenter(*inputs)
        batches.append((images.normalized().clone(), inputs.labels))
        return step(stepper, inputs, *others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stepper, "__call__", noting)
        trainer(*words, f"output={folder / 'typed'}")
    trainer(f"config={write(folder / 'job.yaml', printed(*words))}", f"output={folder / 'printed'}")
    trainer(f"config={folder / 'typed'}", f"output={folder / 'repeated'}")
    package.train(*words, output=folder / "python")
    for way in ("printed", "repeated", "python"):
        assert plan_in(folder / way) == plan_in(folder / "typed"), way
    with package.loader(*words) as loader:
        torch.testing.assert_close(list(loader), batches)


def test_the_printed_request_names_what_init_and_resume_imply(places):
    for word in (f"init={places['timm']}", f"resume={places['timm']}"):
        settings = yaml.safe_load(printed(word))
        assert (settings["model"]["arch"], settings["batch_size"]) == ("test_resnet", "auto")
        assert settings["optimizer"]["name"] == ("adamw" if "init=" in word else "sgd")


NETWORK = """
import trainer, torch, {helper}

@trainer.register_model("edited", size=16)
def network(classes):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, classes), {helper}.LAST)
"""


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_run_notices_that_its_plugin_has_been_edited(trainer, photos, is_finished):
    name = f"layers_{is_finished}"
    helper = write(Path(f"{name}.py"), "import torch\nLAST = torch.nn.Identity()")
    write(Path("net.py"), NETWORK.format(helper=name))
    command = (
        *QUICK,
        "plugins=net.py",
        "model=edited",
        f"data.root={photos}",
        "epochs=2",
        "output=run",
    )
    if is_finished:
        trainer(*command)
        helper.write_text(f"# Only a comment is new.\n{helper.read_text()}")
        trainer(*command)
    else:
        with stopped_at_pause(1):
            trainer(*command)
    helper.write_text("import torch\nLAST = torch.nn.Tanh()")
    before = snapshot(Path("run"))
    with pytest.raises(UserError, match="edited code of its model") as error:
        trainer(*command)
    assert snapshot(Path("run")) == before
    trainer(*shlex.split(error.value.advice.rpartition(": trainer ")[2]))
    assert "model.code" in Path("run/changes.jsonl").read_text()


def test_a_deleted_best_checkpoint_is_no_longer_reported(trainer, photos):
    # Under swapped validation labels, the loss grows as the network learns.
    shutil.copytree(photos / "train", "set/train")
    for name, other in (("red", "green"), ("green", "blue"), ("blue", "red")):
        shutil.copytree(photos / "val" / name, f"set/val/{other}")
    data, words = "data.root=set", ("epochs=3", "best_by=loss", "optimizer.lr=0.05", "output=run")
    assert trainer(*SMALL, data, *words)["best_epoch"] < 3
    Path("run/best.pt").unlink()
    result = trainer("resume=run", PLUGINS)
    scored = trainer("eval", PLUGINS, "checkpoint=run", data, "device=cpu", "data.workers=0")
    assert (result["best_epoch"], result["loss"]) == (3, pytest.approx(scored["loss"]))


def test_a_teacher_that_joins_on_resuming_brings_what_it_has_seen(trainer, photos):
    trainer(
        *SMALL, f"data.train={photos / 'val'}", f"data.val={photos / 'train'}", "output=teacher"
    )
    trainer(*SMALL, f"data.root={photos}", "output=run")
    assert metrics("run")[-1]["val_copies"] == 0
    trainer("resume=run", PLUGINS, "teacher=teacher", "epochs=3")
    assert metrics("run")[-1]["val_copies"] == 9


def test_a_study_of_one_network_is_not_told_to_use_another(trainer, photos, capsys):
    trainer(*SMALL, f"data.root={photos}", "model.width=8")
    assert "pretrained" not in capsys.readouterr().err


def test_compare_shows_what_batchnorm_saw_and_which_runs_share_their_images(
    trainer, photos, capsys
):
    write_classes(Path("other"), ["blue", "green", "red"], 3, seed=5)
    data = f"data.root={photos}"
    trainer(*SMALL, data, "output=runs/a")
    trainer(*SMALL, data, "accumulate=2", "output=runs/b")
    trainer(*SMALL, data, "data.val=other", "output=runs/c")
    assert capsys.readouterr().err.count("BatchNorm sees 4 images") == 1
    cli.run(["compare", "runs=[runs/a,runs/b]"])
    table = capsys.readouterr().out
    assert "BatchNorm sees" in table and "different images" not in table
    cli.run(["compare", "runs=runs"])
    assert "runs/a, runs/b; runs/c" in capsys.readouterr().out
