"""What shrinking costs: pretrained:inceptionv3 on ImageNet photos, before and after `pack`."""

import argparse
import tempfile
from pathlib import Path

from trainer import cli
from trainer.config.compose import compose
from trainer.data.selection import select_images
from trainer.evaluation.evaluator import Evaluator
from trainer.evaluation.scoring import Scores
from trainer.parallel.mesh import Mesh
from trainer.weights.pretrained import pretrained


def scores_on(root: Path) -> Scores:
    weights = pretrained("inceptionv3")
    data = compose("train", [f"data.root={root}"])[0].data
    index = select_images(data, weights.classes).index
    return Evaluator([weights], index, data, "auto")(Mesh())


def describe(scores: Scores, size: int) -> str:
    summary = scores.summary()
    kilobytes = size / summary["images"] / 1000
    return f"top-1 {summary['top1']:.1f}%, loss {summary['loss']:.3f}, {kilobytes:.1f} KB an image,"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="JPEG files whose names start with their wnid")
    parser.add_argument("--sides", type=int, nargs="+", default=[256, 352])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        photos = sorted(args.photos.resolve().glob("n*.JPEG"))
        for photo in photos:
            (source / "val" / photo.name[:9]).mkdir(parents=True, exist_ok=True)
            (source / "val" / photo.name[:9] / photo.name).symlink_to(photo)
        original = scores_on(source)
        print("original", describe(original, sum(photo.stat().st_size for photo in photos)))
        for side in args.sides:
            pack = Path(scratch, str(side))
            settings = f"output={pack}", f"short_side={side}", "shrink_val=true"
            cli.run(["pack", f"data.root={source}", *settings])
            scores = scores_on(pack)
            agreement = (scores.predicted == original.predicted).mean()
            size = (pack / "val.images").stat().st_size
            print(side, describe(scores, size), f"same answer {agreement:.1%}", flush=True)


if __name__ == "__main__":
    main()
