"""The files in examples/, copied out of the checkout and run as a user would run them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trainer as package
from tests.runs import TINY, assert_same_run, load, stopped_at_pause

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(autouse=True)
def copied(in_scratch_folder):
    shutil.copytree(EXAMPLES, "mine")


def python(*words):
    return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)


def test_the_plugin_trains_on_two_ranks_and_a_new_process_asks_for_it(photos):
    words = ["plugins=mine/plugin.py", "model=tiny", "model.width=4", "loss=focal", *TINY]
    trained = python("-m", "trainer", *words, "devices=2", f"data.root={photos}", "output=run")
    assert trained.returncode == 0, trained.stderr
    assert load("run")["model"]["0.0.weight"].shape == (4, 3, 3, 3)
    refused = python("-m", "trainer", "eval", "checkpoint=run", f"data.root={photos}")
    assert re.fullmatch(r"error: .*'tiny'.*plugins=.*\n", refused.stderr)


def test_the_plugins_network_resumes_scores_and_exports(trainer, photos):
    plugin = "plugins=mine/plugin.py"
    words = [plugin, "model=tiny", "loss=focal", "loss.gamma=1.5", *TINY, f"data.root={photos}"]
    result = trainer(*words, "output=whole")
    with stopped_at_pause(2):
        trainer(*words, "output=broken")
    trainer(*words, "output=broken")
    assert_same_run("whole", "broken")
    scores = trainer("eval", plugin, "checkpoint=whole", f"data.root={photos}", "data.workers=0")
    assert scores["top1"] == result["top1"]
    trainer("export", plugin, "checkpoint=whole", "output=tiny.safetensors")
    image = photos / "val/red/0.jpg"
    exported = package.load("tiny.safetensors", plugins=Path("mine/plugin.py"))
    assert exported.predict(image) == package.load("whole").predict(image)


def test_the_loader_in_a_plain_loop(photos):
    done = python("mine/own_loop.py", photos)
    assert re.findall(r"epoch (\d): top-1 .* of 9 images", done.stdout) == ["1", "2"], done.stderr


def test_features_and_input_gradients(finished_run, photos):
    image = photos / "val/red/0.jpg"
    done = python("mine/features.py", finished_run, image)
    assert "features: (1, 1024)" in done.stdout, done.stderr
    assert f"class: {package.load(finished_run).predict(image)[0]['classes'][0]}" in done.stdout
    assert float(re.search(r"saliency: \(32, 32\), largest (.*)", done.stdout)[1]) > 0
