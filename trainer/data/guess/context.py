"""What a guess knows, and what it has learnt so far."""

from dataclasses import dataclass, field
from typing import Any

from trainer.config.data import DataConfig
from trainer.data.guess.question import Answer
from trainer.data.readers.spec import SplitSpec
from trainer.data.readers.tree import Tree


@dataclass
class Lead:
    """How the training split is read. The other splits are read to match."""

    name: str = ""
    classes: list[str] = field(default_factory=list)
    table: SplitSpec | None = None
    # How far below its folder the classes lie.
    depth: int = 1
    # It is one plain labelled set, and no name calls it a training split.
    unsplit: bool = False


@dataclass
class Context:
    tree: Tree
    # The root's place in the tree, which is deeper for a zip archive.
    start: str
    data: DataConfig
    needs_train: bool
    lead: Lead = field(default_factory=Lead)
    # The splits that settings give, which are not looked for.
    given: set[str] = field(default_factory=set)
    # The folders and files of the splits that are settled.
    taken: set[str] = field(default_factory=set)
    # Path -> why it is unused, should it stay so.
    reasons: dict[str, str] = field(default_factory=dict)
    # The label files that name images.
    opened: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def spec(self, reader: str, paths: list[str], **options: Any) -> SplitSpec:
        tree = self.tree
        archives, exclude = list(tree.archives), list(tree.exclude)
        return SplitSpec(reader, str(tree.root), paths, options, archives, exclude)

    def subfolders(self, folder: str) -> list[str]:
        return [path for path in self.tree.subfolders(folder) if path not in self.taken]

    def files(self, folder: str, *suffixes: str) -> list[str]:
        return [path for path in self.tree.files(folder, *suffixes) if path not in self.taken]

    def answer(self, key: str, path: str) -> Answer:
        return {key: str(self.tree.root / path)}

    def excluding(self, paths: list[str]) -> Answer:
        return {"exclude": [path.removeprefix(self.start).lstrip("/") for path in paths]}
