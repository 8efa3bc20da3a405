"""Settings files, sweeps, interpolation and settings that would have no effect."""

import json
import shutil
import signal
from pathlib import Path

import pytest
import yaml

from tests.runs import SMALL, TINY, assert_same_run, load, settings, started, wait_until
from trainer import cli, register_augment
from trainer.config.compose import compose
from trainer.system.errors import UserError

PARTIAL = "model: alexnet\nmodel.towers: one\ndata:\n  root: photos\noptimizer: {lr: 1e-3}\n"
ALIASES = "a0: &a0 [0]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9))
HYDRA_STYLE = """\
defaults: [train, {override /model: alexnet}, base, _self_]
optimizer:
  lr: 1e-3
"""


@pytest.mark.parametrize(
    "words",
    [
        "config=mine/partial.yaml",
        "-cd mine -cn partial",
        "--config-path=mine --config-name=partial.yaml",
        "-cn mine/partial",
        "-cd mine -cn hydra_style",
        "-cd mine +experiment=a",
    ],
)
def test_a_file_means_the_same_as_its_words(words, tmp_path):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/partial.yaml").write_text(PARTIAL)
    Path("mine/experiment/a.yaml").write_text(f"# @package _global_\n{PARTIAL}")
    Path("mine/hydra_style.yaml").write_text(HYDRA_STYLE)
    Path("mine/base.yaml").write_text("data: {root: photos}\nmodel: {towers: one}")
    typed = settings("model=alexnet", "model.towers=one", "data.root=photos", "optimizer.lr=0.001")
    config = settings(*words.split())
    assert config == typed
    assert set(config.request.keys) == set(typed.request.keys)
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


def test_an_included_file_gives_its_network_unless_the_list_chooses_another():
    Path("base.yaml").write_text("model: alexnet")
    Path("a.yaml").write_text("defaults: [base, {optimizer: adamw}]\nmodel: {towers: one}")
    assert settings("config=a.yaml") == settings(
        "model=alexnet", "model.towers=one", "optimizer=adamw"
    )
    Path("a.yaml").write_text("defaults: [base, {override /model: googlenet}]")
    with pytest.raises(UserError, match=r"a\.yaml.*model"):
        settings("config=a.yaml")


def test_words_win_over_the_file():
    Path("a.yaml").write_text(PARTIAL)
    config = settings("optimizer.lr=0.5", "config=a.yaml", "model=googlenet")
    assert config == settings("optimizer.lr=0.5", "data.root=photos")


def test_files_are_combined_and_swept():
    Path("a.yaml").write_text(PARTIAL)
    Path("b.yaml").write_text("epochs: 2")
    Path("c.yaml").write_text("epochs: 3\nmodel: googlenet")
    configs = compose("train", ["-m", "-cn", "a", "config=b.yaml,c.yaml"])
    assert [(job.epochs, job.model.towers, job.data.root) for job in configs] == [
        (2, "one", "photos"),
        (3, "two", "photos"),
    ]


def test_empty_sections_keep_their_defaults():
    Path("a.yaml").write_text("model:\ndata:\nplugins:\n")
    assert settings("config=a.yaml") == settings()


def test_a_folder_of_the_users_own_group_options():
    Path("mine/optimizer").mkdir(parents=True)
    Path("mine/optimizer/slow.yaml").write_text("defaults: [sgd, _self_]\nmomentum: 0.5")
    optimizer = settings("-cd", "mine", "optimizer=slow").optimizer
    assert (optimizer.name, optimizer.momentum) == ("sgd", 0.5)


def test_a_registered_augmentation_keeps_the_crops_that_a_file_chose():
    register_augment("dimmed")(lambda images, values, strength=0.5: images)
    Path("a.yaml").write_text("augment: googlenet")
    augment = settings("config=a.yaml", "augment=dimmed", "augment.strength=0.1").augment
    assert (augment.policy, augment.options) == ("dimmed", {"strength": 0.1})
    assert augment.photometric == settings("augment=googlenet").augment.photometric > 0


def test_printed_settings_give_the_same_run(capsys):
    words = ["model=alexnet", "recipe=paper", "output=runs/a", "data.root=a\\${b}"]
    cli.run([*words, "--cfg", "job"])
    Path("a.yaml").write_text(capsys.readouterr().out)
    assert yaml.safe_load(Path("a.yaml").read_text())["model"]["name"] == "alexnet"
    assert settings("config=a.yaml") == settings(*words)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("epoch: 3", "'epochs'"),
        ("epochs=3", "key: value"),
        ("- epochs", "key: value"),
        ("epochs: [3", "a.yaml"),
        ("epochs: 3\nepochs: 4", "a.yaml.*epochs"),
        ("model: {name: alexnot}", "alexnot.*alexnet"),
        ("defaults: [a]", "a.yaml.*defaults"),
        ("defaults: [other]", "other"),
        (ALIASES, "10,000"),
        ("hydra: {mode: MULTIRUN}", "hydra.mode"),
        ("defaults: [{override hydra/launcher: joblib}]", "a.yaml"),
        ("optimizer: {rho: 0.5}", "optimizer.rho"),
    ],
)
def test_a_faulty_file_is_one_line(text, expected):
    Path("a.yaml").write_text(text)
    with pytest.raises(UserError, match=expected) as error:
        settings("config=a.yaml")
    assert "\n" not in str(error.value)


def test_a_runs_file_repeats_it_in_a_new_folder(trainer, finished_run, tmp_path):
    result = trainer("-cd", finished_run, "-cn", "config")
    assert Path(result["output"]).parent == Path("runs")
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    assert_same_run(finished_run, result["output"])


def test_a_worked_out_learning_rate_follows_the_batch(trainer, photos):
    def lr(folder):
        return load(folder)["config"]["optimizer"]["lr"]

    words = [*SMALL, "epochs=1", f"data.root={photos}"]
    trainer(*words, "output=derived")
    trainer("config=derived", "batch_size=4", "output=typed")
    assert lr("typed") == pytest.approx(lr("derived") / 2)

    text = Path("derived/config.yaml").read_text()
    Path("copy.yaml").write_text(text.replace("\nbatch_size: 8", "\nbatch_size: 4"))
    assert lr(trainer("config=copy.yaml")["output"]) == lr("typed")
    Path("copy.yaml").write_text(text.replace("\noutput: derived", "\noutput: edited"))
    assert settings("config=copy.yaml").output == "edited"

    trainer(*words, "init=derived", "optimizer=adamw", "output=tuned")
    trainer("config=tuned", "output=tuned-again")
    assert_same_run("tuned", "tuned-again")

    trainer(*words, f"optimizer.lr={lr('derived')}", "output=chosen")
    trainer("config=chosen", "output=kept")
    assert settings("config=kept", "batch_size=4").optimizer.lr == lr("derived")


def test_a_released_versions_file_starts_a_run(each_release, photos):
    words = [*TINY, "epochs=1", "recipe=fast", f"data.root={photos}"]
    each_release(*words, "output=old")
    shutil.copy("old/config.yaml", "copy.yaml")
    old = yaml.safe_load(Path("copy.yaml").read_text())
    for source in ("old", "copy.yaml"):
        config = settings(f"config={source}", "batch_size=4")
        assert (config.output, config.optimizer.lr, config.data.crop) == (None, None, 32)
        assert (config.recipe.lr, config.optimizer.nesterov) == (old["recipe"]["lr"], True)
        assert config.augment.start_scale == old["augment"]["start_scale"]
    with pytest.raises(UserError, match="recipe="):
        settings("config=old", "recipe=paper")


def test_hydras_sweep_grammar():
    def swept(*words):
        return [(c.model.name, c.seed, c.data.root) for c in compose("train", ["-m", *words])]

    assert swept("model=glob(inception*)", "seed=range(2)") == [
        (model, seed, None) for model in ("inceptionv2", "inceptionv3") for seed in (0, 1)
    ]
    assert [root for *_, root in swept("data.root=é,'b,c',${oc.select:x,d}")] == ["é", "b,c", "d"]


def test_interpolation_and_its_escape():
    configs = compose("train", ["-m", "seed=4,5", "output=${model.name}-${seed}-${hydra:job.num}"])
    assert [config.output for config in configs] == ["googlenet-4-0", "googlenet-5-1"]
    assert settings("data.root=a\\${b}").data.root == "a${b}"
    with pytest.raises(UserError, match=r"data\.root.*\\\$\{"):
        settings("data.root=a${b}")
    Path("a${b}").mkdir()
    assert settings("data.root=a${b}").data.root == "a${b}"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("seed=0,1", "--multirun"),
        ("-m seed=range(100000000)", "1,000"),
        ("-m seed=range(100) epochs=range(1,100)", "1,000"),
        ("-m resume=run epochs=3,4", "init="),
        ("optimizer=adamw recipe.lr=0.5", "recipe.lr.*optimizer.lr"),
        ("-m seed=interval(0,1)", "interval.*range"),
        ("-m seed=0,1 hydra/launcher=submitit_local", "submitit_local.*joblib"),
        ("-m seed=0,1 hydra/sweeper=optuna", "hydra/sweeper"),
        ("hydra.run.dir=.", "hydra.run.dir"),
        ("~seed", "~seed"),
        ("-m seed=range(0,5,0)", "seed=range"),
        ("-m hydra/launcher=joblib hydra.launcher.n_jobs=1,2", "hydra.launcher.n_jobs"),
        ("hydra/launcher=joblib", "--multirun"),
        ("-m hydra/launcher=joblib hydra.launcher.n_jobs=0", "n_jobs=0"),
        ("recipe.lr=0.5 optimizer.lr=0.1", "recipe.lr.*optimizer.lr"),
        ("loss.temperature=4", "teacher="),
        ("folds=3", "fold="),
        ("optimizer.rho=0.5", "optimizer.rho.*optimizer=sgd"),
        ("schedule.every=3", "schedule=step"),
        ("augment.crop=square augment.min_area=0.5", "augment.min_area.*augment.crop=square"),
        ("-m schedule=cosine,linear schedule.every=3", "schedule.every"),
        ("eval checkpoint=a data.scan=true", "data.scan.*eval"),
        ("pack output=a data.crop=64", "data.crop.*pack"),
        ("bench output=a", "output.*bench"),
    ],
)
def test_what_would_not_be_done_is_refused(words, expected):
    with pytest.raises(UserError, match=expected):
        compose(*cli.split_command(words.split()))


@pytest.mark.parametrize(
    "words",
    [
        "optimizer.rho=0.9",
        "augment.crop=square augment.min_area=0.08",
        "-m schedule=cosine,step schedule.every=3",
        "eval checkpoint=a data.scan=false data.decode=cpu",
        "kfold folds=3",
        "folds=3 fold=0",
    ],
)
def test_defaults_and_settings_in_use_are_accepted(words):
    assert compose(*cli.split_command(words.split()))


def test_a_sweep_ends_with_the_table_of_compare(photos, capsys):
    words = [*SMALL, "epochs=1", f"data.root={photos}", "output=runs"]
    cli.run([*words, "-m", "optimizer.momentum=0.5,0.8"])
    printed = capsys.readouterr().out
    cli.run(["compare", "runs=[runs/0,runs/1]"])
    table = capsys.readouterr().out
    assert "momentum" in table
    assert printed.endswith(table)


def test_joblib_trains_every_job_and_a_signal_saves_them_all(trainer, photos, capsys):
    words = [*SMALL, f"data.root={photos}", "json=true"]
    sweep = [*words, "-m", "seed=0,1", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    with started(*sweep, "epochs=10000", "output=long") as process:
        wait_until(lambda: len(list(Path("long").glob("*/last.pt"))) == 2, process)
        process.send_signal(signal.SIGTERM)
        lines = process.communicate(timeout=60)[1].splitlines()
        for seed in (0, 1):
            [stop] = [line for line in lines if f"seed={seed}" in line and "SIGTERM" in line]
            assert stop.endswith(f" {load(f'long/{seed}')['step']:,}")
        assert process.returncode == 128 + signal.SIGTERM
    cli.run([*sweep, "epochs=2", "output=runs"])
    outputs = [json.loads(line)["output"] for line in capsys.readouterr().out.splitlines()]
    assert outputs == ["runs/0", "runs/1"]
    trainer(*words, "epochs=2", "seed=1", "output=alone")
    assert_same_run("alone", "runs/1")
