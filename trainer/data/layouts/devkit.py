"""Validation and test labels from the ILSVRC devkits of 2010 and 2012, packed or unpacked."""

import io
import re
import tarfile
from pathlib import Path, PurePath

from trainer.data.layouts.tree import Tree
from trainer.system.errors import UserError

META = "meta.mat"
IMAGE_NUMBER = re.compile(r"_(?:val|test)_(\d+)[^/]*$", re.IGNORECASE)
# The name of each year's archive, and of the folder that comes out of it.
_NAMES = {
    2010: ("ILSVRC2010_devkit-1.0", "devkit-1.0"),
    2012: ("ILSVRC2012_devkit_t12", "ILSVRC2012_devkit_t12"),
}


def year_of(name: str) -> int:
    return 2010 if "ilsvrc2010" in name.lower() else 2012


def truth_name(year: int, split: str) -> str:
    return f"ILSVRC{year}_{'validation' if split == 'val' else split}_ground_truth.txt"


def find(tree: Tree, scope: str, year: int) -> str | None:
    """The devkit's data folder, or its archive."""
    archive, folder = _NAMES[year]
    folders = (f"{folder}/data", f"{archive}/{folder}/data", "devkit/data")
    archives = (f"{archive}.tar.gz", f"{archive}.tar", f"{archive}.tgz")
    return tree.find_any(*folders, *archives, folder=scope)


def find_test_truth(tree: Tree, scope: str) -> str | None:
    """Only 2010's test labels were published, in a file of their own."""
    name = truth_name(2010, "test")
    return tree.find_any(name, f"devkit-1.0/data/{name}", f"devkit/data/{name}", folder=scope)


def labels(tree: Tree, scope: str, split: str, images: list[str]) -> tuple[list[str], list[str]]:
    """The wnid of each image, and notes. Line N of the ground truth labels image N."""
    year = year_of(PurePath(images[0]).name)
    truth_file = truth_name(year, split)
    path, files = _open(tree, scope, year, (META, truth_file))
    if split == "test" and (found := find_test_truth(tree, scope)):
        files[truth_file] = tree.open(found).read()
    for name in (META, truth_file):
        if name not in files:
            raise UserError(f"{path} has no {name}; download the devkit again")
    wnids = _wnids_by_id(path, files[META], year)
    truth = []
    for number, line in enumerate(files[truth_file].decode("utf-8-sig", "replace").splitlines(), 1):
        if word := line.strip(' \t,;"'):
            if word not in wnids:
                raise UserError(
                    f"{path}: line {number} of {truth_file} is not a class ID of {META}"
                )
            truth.append(wnids[word])
    result = []
    for image in images:
        match = IMAGE_NUMBER.search(image)
        if not match or not 1 <= int(match[1]) <= len(truth):
            raise UserError(
                f"{path} labels images numbered 1 to {len(truth):,}, and {image} is none of them"
            )
        result.append(truth[int(match[1]) - 1])
    kind = "validation" if split == "val" else split
    subset = f"a subset: {len(images):,} of the devkit's {len(truth):,} {kind} images"
    return result, [subset] if len(images) < len(truth) else []


def _open(
    tree: Tree, scope: str, year: int, names: tuple[str, ...]
) -> tuple[Path, dict[str, bytes]]:
    found = find(tree, scope, year)
    if found is None:
        raise UserError(
            f"ImageNet's validation images have no labels; put {_NAMES[year][0]}.tar.gz, "
            f"LOC_val_solution.csv or val.txt in {tree.root / scope}"
        )
    path = tree.root / found
    if tree.is_folder(found):
        paths = {name: tree.find(name, found) for name in names}
        return path, {name: tree.open(file).read() for name, file in paths.items() if file}
    files = {}
    try:
        with tarfile.open(fileobj=tree.open(found)) as tar:
            for member in tar:
                name = PurePath(member.name).name
                if name in names and (file := tar.extractfile(member)):
                    files[name] = file.read()
    except (tarfile.TarError, EOFError, OSError):
        raise UserError(f"{path} is truncated or damaged; download it again") from None
    return path, files


def _wnids_by_id(path: Path, meta: bytes, year: int) -> dict[str, str]:
    """The devkit's IDs are not in the order of the sorted wnids."""
    import scipy.io

    try:
        synsets = scipy.io.loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
        leaves = synsets[synsets["num_children"] == 0]
        return {str(int(leaf[f"ILSVRC{year}_ID"])): str(leaf["WNID"]) for leaf in leaves}
    except Exception as error:  # SciPy raises many types on damaged files.
        raise UserError(f"{path}: cannot read {META} ({error}); download it again") from None
