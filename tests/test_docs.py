"""The examples in the docs and in --help, run on a tiny data set."""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.runs import TINY
from trainer import cli

ROOT = Path(__file__).parent.parent
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("trainer/config/commands/*.py")),
]
NEEDS_MORE = re.compile("pretrained:|imagenet")  # a download, or ImageNet itself


def commands(page):
    text = page.read_text().replace("\\\n", "")
    lines = re.findall(r"^ *trainer (.*[=-].*)$", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines if not NEEDS_MORE.search(line)]


def scripts(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def shrunk(words):
    command = cli.split_command(words)[0]
    if command not in ("train", "kfold", "bench"):
        return words
    words = [word.replace("output=runs/photos", "output=runs/again") for word in words]
    return [*words, *TINY, "epochs=1", "data.crop=64", *["seconds=0.1"] * (command == "bench")]


@pytest.mark.parametrize(
    "page", [each for each in PAGES if commands(each) or scripts(each)], ids=lambda p: p.name
)
def test_examples_run(page, photos, finished_run, capsys):
    shutil.copytree(photos, "photos")
    shutil.copytree(finished_run, "runs/photos")
    shutil.copy(photos / "val/red/0.jpg", "cat.jpg")
    for words in commands(page):
        cli.run(shrunk(words))
        assert capsys.readouterr().out, words
    for script in scripts(page):
        exec(script, {})


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


def test_a_wheel_built_through_the_sdist_trains_from_an_empty_folder(photos, monkeypatch):
    skipped = shutil.ignore_patterns(".*", "runs", "build", "dist", "*.egg-info")
    shutil.copytree(ROOT, "source", symlinks=True, ignore=skipped)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", "dist", "source"], check=True
    )
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("site")
    Path("empty").mkdir()
    # -S leaves out the editable install of this checkout.
    monkeypatch.setenv("PYTHONPATH", f"{Path('site').resolve()}:{sysconfig.get_path('purelib')}")
    command = [sys.executable, "-S", "-m", "trainer", *TINY, "epochs=1", f"data.root={photos}"]
    subprocess.run(command, cwd="empty", check=True)
    assert len(list(Path("empty/runs").glob("*/best.pt"))) == 1
