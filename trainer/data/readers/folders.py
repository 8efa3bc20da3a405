"""Images that are labelled by their paths: by a folder, or by the start of the file's name."""

from collections.abc import Iterator

from trainer.data.index import Entry, Index
from trainer.data.readers.spec import SplitSpec, folder_class, name_prefix
from trainer.data.readers.table import read_table
from trainer.data.readers.tree import Tree, join
from trainer.data.wording import counted, some


def places(tree: Tree, spec: SplitSpec) -> Iterator[str]:
    """Every folder of the split, parents first."""
    for top in spec.paths:
        yield top
        real = (tree.root / top).resolve()
        above = frozenset({real, *real.parents})
        for name in tree.children(top).folders:
            if join(top, name) not in spec.options.get("skip", ()):
                yield from tree.walk(join(top, name), above)


def read(tree: Tree, spec: SplitSpec) -> Index:
    classes = {place: folder_class(place, spec.options["levels"]) for place in places(tree, spec)}
    subjects = {}
    if "subjects" in spec.options:
        path, options, column = spec.options["subjects"]
        table = read_table(tree, path, options)
        subjects = dict(zip(table.paths, table.columns[column], strict=True))
    entries = (
        Entry(f"{place}/{name}", label)
        for place, label in classes.items()
        if label
        for name in tree.children(place).images
    )
    if subjects:
        entries = (entry._replace(subject=subjects.get(entry.name, "")) for entry in entries)
    index = tree.index(spec.options.get("layout", "class folders"), entries)
    loose, others, filled = [], [], set()
    for place, label in classes.items():
        children = tree.children(place)
        if children.images or children.folders:
            filled.add(label)
        if label:
            others += [join(place, name) for name in children.others]
        else:
            loose += [join(place, name) for name in children.images]
    if empty := sorted(set(classes.values()) - filled - {""}):
        index = index.noted(f"no images in the folders {some(empty)}")
    for paths, noun in ((loose, "loose image"), (others, "other file")):
        if paths:
            index = index.noted(f"passed over {counted(len(paths), noun)}, such as {paths[0]}")
    return index


def read_prefixes(tree: Tree, spec: SplitSpec) -> Index:
    entries = (Entry(path, name_prefix(path)) for path in tree.images(spec.paths[0]))
    return tree.index("classes in file names", entries)
