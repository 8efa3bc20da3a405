"""The examples in the docs and in --help, run on a tiny data set."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

import trainer as package
from tests.photos import tinted, write, write_classes
from tests.runs import TINY, load
from trainer import cli
from trainer.system.errors import UserError
from trainer.weights.pretrained import pretrained

ROOT = Path(__file__).parent.parent
DOCS = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
HELP = sorted(ROOT.glob("trainer/config/commands/*.py"))
PAGES = [*DOCS, *HELP]
DOWNLOADS = re.compile("pretrained:|audit")
EXAMPLE = re.compile(
    r"^ *trainer (?P<command>[^\n]*[=-][^\n]*)$|^```(?P<language>python|yaml)\n(?P<block>.*?)^```",
    re.MULTILINE | re.DOTALL,
)


def examples(text, download=False):
    """In order: ("command", line), ("python", block) and ("yaml", block)."""
    found = [
        (match["language"] or "command", match["block"] or match["command"])
        for match in EXAMPLE.finditer(text.replace("\\\n", ""))
    ]
    found = [example for example in found if "imagenet" not in example[1]]
    return [example for example in found if bool(DOWNLOADS.search(example[1])) == download]


def examples_in(pages):
    return {example for page in pages for example in examples(page.read_text())}


def smaller(words):
    """The settings that make a training command take a moment."""
    line = " ".join(words)
    if "resume=" in line:
        return ["epochs=4"] if "epochs=" in line else []
    crop = 75 if "inceptionv3" in line else 64 if "alexnet" in line else 32
    return [*TINY, "epochs=0" if "epochs=0" in words else "epochs=1", f"data.crop={crop}"]


def shrunk(words):
    command = cli.split_command(words)[0]
    if command not in ("train", "kfold", "bench"):
        return words
    words = [re.sub("^output=runs/photos$", "output=runs/again", word) for word in words]
    words = [
        re.sub(r"^folds=\d+$", "folds=2", word) if command == "kfold" else word for word in words
    ]
    return [*words, *smaller(words), *(["seconds=0.1"] if command == "bench" else [])]


@pytest.fixture
def follow(photos, finished_run, monkeypatch, capsys):
    """Runs examples in order, in a folder with photos/, runs/photos, cat.jpg and examples/.

    A file that a command gives to plugins= or config= is the latest Python or YAML block, and a
    run that it reads is a copy of runs/photos unless an earlier example has made it.
    """
    shutil.copytree(photos, "photos")
    shutil.copytree(finished_run, "runs/photos")
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy(photos / "val/red/0.jpg", "cat.jpg")
    train = package.train

    def train_briefly(*words, **settings):
        described = [*words, str(settings)]
        small = dict(word.split("=") for word in smaller(described))
        return train(*words, **settings | small)

    monkeypatch.setattr(package, "train", train_briefly)

    def supply_files(line, blocks):
        for language, pattern in (
            ("python", r"plugins=(\S+\.py)"),
            ("yaml", r"config=(\S+\.yaml)"),
        ):
            for name in re.findall(pattern, line):
                if not Path(name).exists() and not name.startswith("runs/"):
                    Path(name).write_text(blocks[language])
        for run in re.findall(r"(?<!output=)\bruns/[\w-]+", line):
            if not Path(run).exists():
                shutil.copytree(finished_run, run)

    def run(steps):
        blocks, namespace = {}, {}
        for kind, text in steps:
            blocks[kind] = text
            if kind == "python":
                exec(text, namespace)
            elif kind == "command":
                supply_files(text, blocks)
                words = shlex.split(text, comments=True)
                cli.run(shrunk(words[: words.index(">")] if ">" in words else words))
                printed = capsys.readouterr().out
                assert printed, text
                if ">" in words:
                    Path(words[-1]).write_text(printed)

    return run


def new_examples(page):
    """An example of --help that a guide has too is run there. The reference repeats --help."""
    guides = [guide for guide in DOCS if guide.name != "reference.md"]
    if page in guides:
        return examples(page.read_text())
    run_elsewhere = examples_in(guides if page in HELP else HELP)
    return [example for example in examples(page.read_text()) if example not in run_elsewhere]


@pytest.mark.parametrize("page", list(filter(new_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, follow):
    follow(new_examples(page))


def test_examples_that_download_run(follow):
    try:
        pretrained("dinov2")
    except UserError as error:
        pytest.skip(str(error))
    write_classes(Path("more"), "ab", 2, seed=5)
    write(Path("photos/train/red/wrong.jpg"), tinted(0, 0))
    steps = (step for page in PAGES for step in examples(page.read_text(), download=True))
    for step in dict.fromkeys(steps):
        shutil.rmtree("runs/again", ignore_errors=True)
        follow([step])


def test_the_released_examples_still_run(each_release, follow):
    patterns = ("README.md", "docs/*.md", "conf/help/*.txt")
    pages = [page for pattern in patterns for page in sorted(each_release.folder.glob(pattern))]
    old = [example for page in pages for example in examples(page.read_text())]
    assert len(old) > 30
    today = examples_in(PAGES)
    # Those that today's pages still have are run there, but later examples may need the pack.
    follow(dict.fromkeys(step for step in old if step not in today or step[1].startswith("pack")))


def test_the_steps_that_add_a_model(follow):
    page = (ROOT / "docs/architecture.md").read_text()
    section = page.split("## Add a model\n")[1].split("\n## ")[0]
    (_, code), (_, command) = examples(section)
    Path("mine.py").write_text(code)
    follow([("command", f"{command} output=runs/mine")])
    name = re.search(r'register_model\("(\w+)"', code)[1]
    assert load("runs/mine")["config"]["model"]["name"] == name
    assert package.load("runs/mine", plugins="mine.py").predict("cat.jpg")[0]["classes"]


def test_the_reference_is_current():
    page = runpy.run_path(str(ROOT / "scripts/reference.py"))["page"]()
    assert (ROOT / "docs/reference.md").read_text() == page, "run python scripts/reference.py"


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
