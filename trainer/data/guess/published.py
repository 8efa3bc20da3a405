"""Well-known data sets, which are told by their own files."""

import os
import re

from trainer.data.guess import folders
from trainer.data.guess.context import Context
from trainer.data.readers.imagenet import IMAGE_NUMBER
from trainer.data.readers.published import BIRDS, CARS, FLOWERS
from trainer.data.readers.spec import Description, SplitSpec
from trainer.data.readers.tree import join
from trainer.system.errors import UserError

_KAGGLE_CSV = "LOC_val_solution.csv"
_OFFICIAL_IMAGE = re.compile(r"ILSVRC20\d\d_(val|test)_", re.IGNORECASE)
# The name of each year's archive, and of the folder that comes out of it.
_DEVKITS = {
    2010: ("ILSVRC2010_devkit-1.0", "devkit-1.0"),
    2012: ("ILSVRC2012_devkit_t12", "ILSVRC2012_devkit_t12"),
}


def whole_set(context: Context, scope: str) -> Description:
    """Flowers-102, CUB-200 or NABirds, or Stanford Cars."""

    def find(*names: str) -> str:
        return context.tree.find(scope, *names) or ""

    def in_car_devkit(name: str) -> str:
        return find(*(join(place, name) for place in ("devkit", "car_devkit/devkit", "")))

    found = {}
    flowers = [find("jpg", "102flowers/jpg"), find("imagelabels.mat"), find("setid.mat")]
    for split, part in (("train", "trnid"), ("val", "valid"), ("test", "tstid")):
        if all(flowers):
            found[split] = context.spec("published", flowers, layout=FLOWERS, part=part)
    birds = [find("images"), find("images.txt"), find("train_test_split.txt")]
    for split, labels in (("train", "train_annos"), ("test", "test_annos_withlabels")):
        cars = [in_car_devkit(f"cars_{name}.mat") for name in (labels, "meta")]
        folder = find(f"cars_{split}")
        if all(birds):
            found[split] = context.spec("published", birds, layout=BIRDS, part=split)
        # Some copies have been sorted into class folders, and are read as those.
        elif all(cars) and folder and folders.is_flat(context, folder):
            paths = [folders.unwrapped(context, folder), *cars]
            found[split] = context.spec("published", paths, layout=CARS)
    return found


def imagenet_base(context: Context, scope: str) -> str:
    """The folder that holds the split folders, which lies deeper in Kaggle's ImageNet."""
    return context.tree.find(scope, "ILSVRC/Data/CLS-LOC", "Data/CLS-LOC") or scope


def imagenet_tar(context: Context, scope: str, split: str) -> SplitSpec | None:
    path = context.tree.find(scope, f"ILSVRC2012_img_{split}.tar", f"ILSVRC2010_images_{split}.tar")
    if path and split == "train":
        return context.spec("class tars", [path], nested=True)
    return _with_devkit(context, scope, path, path, split) if path else None


def class_tars(context: Context, folder: str) -> SplitSpec | None:
    paths = [path for path in context.files(folder, ".tar") if re.search(r"\bn\d{8}\.tar$", path)]
    return context.spec("class tars", paths, nested=False) if paths else None


def imagenet_folder(context: Context, scope: str, folder: str, split: str) -> SplitSpec | None:
    """A validation or test folder whose labels are in one of ImageNet's own files."""
    tree = context.tree
    children = tree.children(folder)
    # Sorting the official images into folders may have been left half done.
    is_flat = folders.names_of(children.folders) <= {"images"}
    is_flat |= any(map(_OFFICIAL_IMAGE.match, children.images[:100]))
    first = next(tree.images(folder), None) if is_flat and split != "train" else None
    if first is None:
        return None
    # Kaggle's table lies beside ILSVRC/, which may be above the root.
    parts = (tree.root / scope).resolve().parts
    above = "../" * next((up for up in (1, 2, 3) if parts[-up:][:1] == ("ILSVRC",)), 0)
    tables = {
        "Tiny ImageNet": tree.find(folder, "val_annotations.txt"),
        "Kaggle's CSV": tree.find(scope, _KAGGLE_CSV, above + _KAGGLE_CSV)
        or tree.find(folder, _KAGGLE_CSV),
    }
    for layout, table in tables.items():
        if table and split == "val":
            return context.spec("annotated", [folder, table], layout=layout)
    return (
        _with_devkit(context, scope, folder, first, split) if IMAGE_NUMBER.search(first) else None
    )


def _with_devkit(
    context: Context, scope: str, place: str, example: str, split: str
) -> SplitSpec | None:
    tree, name = context.tree, os.path.basename(example).lower()
    year = 2010 if "ilsvrc2010" in name else 2012
    archive, folder = _DEVKITS[year]
    unpacked = (f"{folder}/data", f"{archive}/{folder}/data", "devkit/data")
    devkit = tree.find(scope, *unpacked, *(archive + end for end in (".tar.gz", ".tar", ".tgz")))
    if split == "test":  # Only 2010's test labels were published, in a file of their own.
        truth = f"ILSVRC{year}_test_ground_truth.txt"
        found = tree.find(scope, *(join(at, truth) for at in ("", *unpacked)))
        paths = [place, devkit or "", found or ""]
        return context.spec("devkit", paths, year=year, part="test") if all(paths) else None
    if devkit:
        return context.spec("devkit", [place, devkit], year=year, part="validation")
    if not name.startswith("ilsvrc20"):
        return None
    raise UserError(
        "ImageNet's validation images have no labels",
        f"put {archive}.tar.gz, {_KAGGLE_CSV} or val.txt in {tree.root / scope}",
    )
