"""`data=` and `data.root=` -> the splits as they are stored."""

from pathlib import Path

from trainer.config.data import DataConfig
from trainer.data import classes
from trainer.data.builtin import demo, imagenette
from trainer.data.index import Index
from trainer.data.layouts.folders import UNSPLIT
from trainer.data.layouts.scan import scan
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.system.files import cache_folder


def find_root(data: DataConfig) -> Path:
    if data.name == "imagenette":
        return imagenette.downloaded(Path(data.root) if data.root else cache_folder("imagenette"))
    if data.name == "demo":
        if data.root:
            raise UserError("data=demo draws its own images; remove it or data.root")
        return demo.drawn()
    if not data.root:
        raise UserError("data.root is not set; pass data.root=DIR, or data=demo to try things out")
    root = Path(data.root)
    if not root.is_dir():
        raise UserError(
            f"data.root={root} {'is not a folder' if root.exists() else 'does not exist'}"
        )
    return root


def open_split(data: DataConfig, split: str) -> Index | None:
    root = find_root(data)
    index = scan(root, split)
    if index is None:
        return None
    name = "found" if index.layout == UNSPLIT else split
    say(f"{name}: {len(index):,} images in {root} ({'; '.join([index.layout, *index.notes[:4]])})")
    if not classes.is_numbered(index):
        return index
    names, source = classes.number_names(index, data.names, whole=split == "train")
    if split == "val" and source == "the data set":
        # A validation split may lack some classes, so the training split has the last word.
        train = scan(root, "train")
        if train and classes.is_numbered(train):
            names, source = classes.number_names(train, data.names, whole=True)
        elif train and index.numbering is not None and len(train.classes) == 1000:
            names, source = dict(enumerate(train.classes)), "the 1000 sorted training classes"
    if not names:
        return index
    say(f"{split}: integer labels are named by {source}")
    return classes.named(index, names, source)
