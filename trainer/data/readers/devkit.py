"""Validation and test labels from the ILSVRC devkits of 2010 and 2012, packed or unpacked."""

import io
import re
import tarfile
from pathlib import Path, PurePath

from trainer.data.readers.spec import SplitSpec
from trainer.data.readers.tree import Tree
from trainer.system.errors import UserError

META = "meta.mat"
IMAGE_NUMBER = re.compile(r"_(?:val|test)_(\d+)[^/]*$", re.IGNORECASE)


def labels(tree: Tree, spec: SplitSpec, images: list[str]) -> tuple[list[str], list[str]]:
    """The wnid of each image, and notes. Line N of the ground truth labels image N."""
    _, devkit, *test_labels = spec.paths
    year, kind = spec.options["year"], spec.options["part"]
    path, truth_file = tree.root / devkit, f"ILSVRC{year}_{kind}_ground_truth.txt"
    files = _files(tree, devkit, (META, truth_file))
    if test_labels:
        files[truth_file] = tree.open(test_labels[0]).read()
    for name in (META, truth_file):
        if name not in files:
            raise UserError(f"{path} has no {name}", "download the devkit again")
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
    subset = f"a subset: {len(images):,} of the devkit's {len(truth):,} {kind} images"
    return result, [subset] if len(images) < len(truth) else []


def _files(tree: Tree, devkit: str, names: tuple[str, ...]) -> dict[str, bytes]:
    if tree.is_folder(devkit):
        paths = {name: tree.find(devkit, name) for name in names}
        return {name: tree.open(path).read() for name, path in paths.items() if path}
    files = {}
    try:
        with tarfile.open(fileobj=tree.open(devkit)) as tar:
            for member in tar:
                name = PurePath(member.name).name
                if name in names and (file := tar.extractfile(member)):
                    files[name] = file.read()
    except (tarfile.TarError, EOFError, OSError):
        raise UserError(f"{tree.root / devkit} is damaged", "download it again") from None
    return files


def _wnids_by_id(path: Path, meta: bytes, year: int) -> dict[str, str]:
    """The devkit's IDs are not in the order of the sorted wnids."""
    import scipy.io

    try:
        synsets = scipy.io.loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
        leaves = synsets[synsets["num_children"] == 0]
        return {str(int(leaf[f"ILSVRC{year}_ID"])): str(leaf["WNID"]) for leaf in leaves}
    except Exception as error:  # SciPy raises many types on damaged files.
        raise UserError(f"{path}: cannot read {META} ({error})", "download it again") from None
