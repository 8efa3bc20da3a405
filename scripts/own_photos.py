"""From a folder of photos to a classifier: the errors and the time, beside the peers'.

ROOT has train/ and val/ with class folders. Each method learns from train/, holds out a tenth
of that, and is scored on val/, which chooses nothing and is not timed. Each starts with an empty
cache, and with its weights downloaded. The peers need `pip install fastai cleanlab`.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from timing import run, trainer

RELEASE = "797284a"
RESNET = "resnet18.a1_in1k"
FASTAI = f"""
import json, sys
from fastai.vision.all import *
task, root, scratch = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
data = ImageDataLoaders.from_folder(root / "train", valid_pct=0.1, seed=0, item_tfms=Resize(224))
learner = vision_learner(data, "{RESNET}", path=scratch)
with learner.no_bar(), learner.no_logging():
    if task == "train":
        learner.fine_tune(1)
        learner.save("tuned", with_opt=False)
    else:
        photos = data.test_dl(get_image_files(root / "val"), with_labels=True)
        top1 = accuracy(*learner.load("tuned", with_opt=False).get_preds(dl=photos))
        print(json.dumps({{"top1": 100 * float(top1)}}))
"""


def timed(work: Callable[[], object]) -> str:
    def clocks() -> np.ndarray:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.monotonic(), time.process_time() + sum(children[:2])])

    start = clocks()
    work()
    return "{:.1f} s ({:.0f} CPU s)".format(*clocks() - start)


def with_trainer(root: Path, output: Path, *words: str, code: Path | None = None) -> str:
    def command(*words: object) -> dict[str, float]:
        env = {"PYTHONPATH": str(code)} if code else None
        return run(sys.executable, "-P", "-m", "trainer", *words, "json=true", env=env)[0][0]

    took = timed(lambda: command(*words, f"data.root={root / 'train'}", f"output={output}"))
    scores = command("eval", f"checkpoint={output / 'last.pt'}", f"data.root={root}", "split=val")
    new = scores["without_copies"] or scores
    line = f"{100 - scores['top1']:.1f}% errors ({100 - new['top1']:.1f}% without copies) in {took}"
    if "confidence" in scores:
        line += f"; confidence {scores['confidence']:.1f}%, ECE {scores['calibration_error']:.1f}"
    return line


def dinov2(root: Path, scratch: Path) -> str:
    return with_trainer(root, scratch / "dinov2", "init=pretrained:dinov2", "epochs=0")


def release(root: Path, scratch: Path) -> str:
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
    words = f"init=pretrained:timm/{RESNET}", "epochs=5"
    return with_trainer(root, scratch / "release", *words, code=scratch)


def fastai(root: Path, scratch: Path) -> str:
    took = timed(lambda: run(sys.executable, "-c", FASTAI, "train", root, scratch))
    (scores,), _ = run(sys.executable, "-c", FASTAI, "score", root, scratch)
    return f"{100 - scores['top1']:.1f}% errors in {took}"


def audit(root: Path, scratch: Path) -> str:
    """A tenth of the labels is changed at random. How many of as many first suspects are those?"""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    from trainer.config.data import DataConfig
    from trainer.data.splits import open_splits
    from trainer.evaluation.classifier import read_backbone
    from trainer.evaluation.features import Extractor
    from trainer.system.hardware import choose_runtime

    photos, lines = sorted(root.glob("train/*/*")), []
    classes = sorted({photo.parent.name for photo in photos})
    for seed in range(3):
        random, noisy = np.random.default_rng(seed), scratch / f"noisy{seed}"
        changed = set(random.permutation(len(photos))[: len(photos) // 10].tolist())
        for number, photo in enumerate(photos):
            others = [name for name in classes if name != photo.parent.name]
            name = random.choice(others) if number in changed else photo.parent.name
            (noisy / name).mkdir(parents=True, exist_ok=True)
            (noisy / name / f"{number}{photo.suffix}").symlink_to(photo)
        data = DataConfig(train=str(noisy), val=str(root / "val"))
        words = "audit", f"data.train={data.train}", f"data.val={data.val}"
        ours = [each["path"] for each in trainer(*words)[0][0]["suspects"]]
        index, weights = (
            open_splits(data).train,
            read_backbone(["pretrained:dinov2"], None).at_crop(),
        )
        features = Extractor(weights, choose_runtime("auto", "fp32"), data).features(index)[:]
        model = LogisticRegression(max_iter=1000)
        shares = cross_val_predict(model, features, index.labels, method="predict_proba")
        theirs = np.array(index.names())[get_label_quality_scores(index.labels, shares).argsort()]
        found = [
            np.mean([int(Path(path).stem) in changed for path in paths[: len(changed)]])
            for paths in (ours, theirs)
        ]
        lines.append("{:.0%} against cleanlab's {:.0%}".format(*found))
    return f"{'; '.join(lines)}; again in {timed(lambda: trainer(*words))}"


def head(root: Path, scratch: Path) -> str:
    """On drawn features of 1,000 classes, as wide as ResNet-50's."""
    from trainer.evaluation.ridge import Ridge

    random, lines = np.random.default_rng(0), []
    for images in (12_500, 25_000, 50_000):
        labels = np.arange(images) % 1000
        features = 10 * random.standard_normal((images, 2048), np.float32)
        features += random.standard_normal((1000, 2048), np.float32)[labels]
        took = timed(lambda x=features, y=labels: Ridge(x, y, 1000, np.arange(len(y))).head())
        lines.append(f"{images:,} images in {took}")
    return "; ".join(lines)


def main() -> None:
    parts = {part.__name__: part for part in (dinov2, fastai, release, audit, head)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.only:
            # The audit may use the head's features, since only its second run is timed.
            os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache-{name == 'release'}"
            print(f"{name}: {parts[name](args.root.resolve(), Path(scratch))}", flush=True)


if __name__ == "__main__":
    main()
