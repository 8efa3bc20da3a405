"""Validation labels from the ILSVRC2012 devkit, packed or unpacked."""

import io
import re
import tarfile
from collections.abc import Callable
from pathlib import Path, PurePath

from trainer.data.layouts.tree import Tree
from trainer.system.errors import UserError

NAME = "ILSVRC2012_devkit_t12"
META, TRUTH = "meta.mat", "ILSVRC2012_validation_ground_truth.txt"
IMAGE_NUMBER = re.compile(r"_val_(\d+)[^/]*$", re.IGNORECASE)


def labeller(tree: Tree, holder: str, count: int) -> Callable[[str], str]:
    """A function from the name of one of the `count` images in `holder` to its wnid."""
    path, files = _open(tree, holder)
    wnids = _wnids_by_id(path, files[META])
    truth = []
    for number, line in enumerate(files[TRUTH].decode("utf-8-sig", "replace").splitlines(), 1):
        if word := line.strip(' \t,;"'):
            if word not in wnids:
                raise UserError(f"{path}: line {number} of {TRUTH} is not a class ID of {META}")
            truth.append(wnids[word])
    if count < len(truth):
        tree.notes.append(f"a subset: {count:,} of the devkit's {len(truth):,} validation images")

    def label_of(image: str) -> str:
        number = IMAGE_NUMBER.search(image)
        if not number or not 1 <= int(number[1]) <= len(truth):
            raise UserError(
                f"{path} labels images numbered 1 to {len(truth):,}, and {image} is none of them"
            )
        return truth[int(number[1]) - 1]

    return label_of


def _open(tree: Tree, holder: str) -> tuple[Path, dict[str, bytes]]:
    files: dict[str, bytes] = {}
    if folder := tree.find_any(f"{NAME}/data", f"{NAME}/{NAME}/data", "devkit/data"):
        path = tree.root / folder
        for name in (META, TRUTH):
            if found := tree.find(name, folder):
                files[name] = tree.watch(found).read_bytes()
    elif archive := tree.find_any(f"{NAME}.tar.gz", f"{NAME}.tar", f"{NAME}.tgz"):
        path = tree.watch(archive)
        try:
            with tarfile.open(path) as tar:
                for member in tar:
                    name = PurePath(member.name).name
                    if name in (META, TRUTH) and (file := tar.extractfile(member)):
                        files[name] = file.read()
        except (tarfile.TarError, EOFError, OSError):
            raise UserError(f"{path} is truncated or damaged; download it again") from None
    else:
        raise UserError(
            f"{tree.root / holder} has no class folders and no labels; put {NAME}.tar.gz, "
            f"LOC_val_solution.csv or val.txt in {tree.root}"
        )
    for name in (META, TRUTH):
        if name not in files:
            raise UserError(f"{path} has no {name}; download the devkit again")
    return path, files


def _wnids_by_id(path: Path, meta: bytes) -> dict[str, str]:
    """The devkit's IDs are not in the order of the sorted wnids."""
    import scipy.io

    try:
        synsets = scipy.io.loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
        leaves = synsets[synsets["num_children"] == 0]
        return {str(int(each["ILSVRC2012_ID"])): str(each["WNID"]) for each in leaves}
    except Exception as error:  # SciPy raises many types on damaged files
        raise UserError(f"{path}: cannot read {META} ({error}); download it again") from None
