"""The `data.*` settings -> the splits as they are stored."""

import os
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from trainer.config.data import DataConfig
from trainer.config.setting import spelled
from trainer.data import exclusions
from trainer.data.builtin import demo, imagenette
from trainer.data.cache import Scanner
from trainer.data.classes import spelt_as
from trainer.data.guess import labels, numbering
from trainer.data.guess.description import given_paths
from trainer.data.guess.question import Answer, Question
from trainer.data.index import SPLITS, Index
from trainer.data.pack import pack_format
from trainer.data.readers.reading import with_classes
from trainer.data.readers.spec import Description
from trainer.data.readers.tree import enclosing_zip
from trainer.data.wording import counted, some
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.system.files import cache_folder

# The opening lines name this many unused folders and files; `inspect` has them all.
UNUSED_SHOWN = 8
# How many answers to a question are tried, counting those to the questions that follow.
MOST_TRIES = 16


@dataclass(frozen=True)
class Dataset:
    root: Path
    # The splits that were asked for, as found: nothing is held out yet. Each has its own classes.
    splits: dict[str, Index]
    # Every labelled split that exists, whether or not it was asked for.
    available: tuple[str, ...]
    # Empty for a pack, which describes itself.
    description: Description = field(default_factory=dict)
    # The root is one plain labelled set with no split words. Its images are under "train".
    unsplit: bool = False
    # Folders and label files that were left unused, each with the reason.
    unused: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        return self.remarks + [
            f"{split}: {note}" if len(self.splits) > 1 else note
            for split, index in self.splits.items()
            for note in index.notes
        ]


def find_dataset(
    data: DataConfig, wanted: Collection[str] = SPLITS, known: Sequence[str] = ()
) -> Dataset:
    """Index the `wanted` splits, where they exist. `known` are a checkpoint's classes."""
    try:
        return _guessed(data, wanted, known)
    except Question as question:
        found = _answered(data, question, known, count())
        choices = " or ".join(f"{_typed(answer)} ({_contents(read)})" for answer, read in found)
        advice = ", or ".join(filter(None, [question.repair, choices and f"pass {choices}"]))
        raise UserError(str(question), advice or "see docs/data.md") from None


def readings(data: DataConfig) -> Iterator[Dataset]:
    """The training and validation splits; or, where there is a question, those of each answer."""
    try:
        yield _guessed(data, ("train", "val"), ())
    except Question as question:
        yield from (dataset for _, dataset in _answered(data, question, (), count()))
    except UserError:
        return


def read_dataset(data: DataConfig, description: Description) -> Dataset:
    """The training and validation splits of a stored description. Nothing is guessed."""
    if not description:
        return _open_pack(find_root(data), data, ("train", "val"))
    scanner = Scanner(_searched_root(data), data)
    splits = {
        split: with_classes(scanner.read(description, split)[0], spec.classes)
        for split, spec in description.items()
        if split != "test"
    }
    return Dataset(find_root(data), splits, tuple(description), description)


def _answered(
    data: DataConfig, question: Question, known: Sequence[str], tries: Iterator[int]
) -> list[tuple[Answer, Dataset]]:
    """The answers that work and differ, each with those to any question that follows from it."""
    found: dict[object, tuple[Answer, Dataset]] = {}
    for answer in question.answers:
        if "exclude" in answer:  # It adds to what is left out already.
            answer = answer | {"exclude": [*(data.exclude or ()), *answer["exclude"]]}
        changed = replace(data, **answer)
        if changed == data or next(tries) >= MOST_TRIES:
            continue
        outcomes = []
        with suppress(UserError):
            try:
                outcomes = [(answer, _guessed(changed, SPLITS, known))]
            except Question as following:
                more = [] if following.repair else _answered(changed, following, known, tries)
                outcomes = [(answer | other, dataset) for other, dataset in more]
        for outcome in outcomes:
            found.setdefault(_identity(outcome[1]), outcome)
    return list(found.values())


def _identity(dataset: Dataset) -> tuple[object, ...]:
    """The same for two answers that find the same images."""
    parts: list[object] = []
    for split, index in dataset.splits.items():
        parts += [split, *index.classes, index.labels.tobytes(), index.column]
        parts += [os.path.abspath(index.path(row)) for row in index.spaced(8).tolist()]
    return tuple(parts)


def _typed(answer: Answer) -> str:
    def text(value: object) -> str:
        return spelled(value[0] if isinstance(value, list) and len(value) == 1 else value)

    return " ".join(f"data.{key}={shlex.quote(text(value))}" for key, value in answer.items())


def _contents(dataset: Dataset) -> str:
    index = next(iter(dataset.splits.values()))
    return f"{counted(len(index), 'image')} in the classes {some(index.classes)}"


def _guessed(data: DataConfig, wanted: Collection[str], known: Sequence[str]) -> Dataset:
    root = find_root(data)
    if pack_format.is_pack(root):
        return _open_pack(root, data, wanted)
    scanner = Scanner(_searched_root(data), data)
    guess = scanner.guess(needs_train="train" in wanted)
    exclusions.check_paths(scanner.trees, guess.description, data)
    description, unused = _with_omitted(scanner, guess.description), list(guess.unused)
    splits: dict[str, Index] = {}
    for split in [split for split in description if split in wanted]:
        classes = splits["train"].classes if "train" in splits and not known else known
        try:
            splits[split], names = _labelled(scanner, description, split, classes)
            description[split] = replace(description[split], classes=names)
        except UserError as error:
            # A test split that nobody asked for by name must not stand in the others' way.
            if split != "test" or data.test or not splits:
                raise
            del description[split]
            unused.append(f"the test split: {error}")
    return Dataset(
        root, splits, tuple(description), description, guess.unsplit, unused, guess.notes
    )


def _with_omitted(scanner: Scanner, description: Description) -> Description:
    """With the images that the tables in `data.exclude` list. A row may be of any split."""
    if not (tables := exclusions.tables(scanner.data)):
        return dict(description)
    names: dict[str, set[str]] = {split: set() for split in description}
    for split in description:
        try:
            names[split].update(scanner.read(description, split)[0].names())
        except UserError:
            if split != "test":
                raise
    everything = set().union(*names.values())
    listed = {name for table in tables for name in exclusions.listed_images(table, everything)}
    return {
        split: replace(spec, omitted=sorted(listed & names[split]))
        for split, spec in description.items()
    }


def _labelled(
    scanner: Scanner, description: Description, split: str, known: Sequence[str]
) -> tuple[Index, dict[str, str]]:
    """The split with its classes, and the class of each label that is not its own."""
    data, spec = scanner.data, description[split]
    written, masks = scanner.read(description, split)
    if masks and data.labels != "exact":
        raise Question(
            f"the files {some(masks)} in {Path(spec.root, spec.paths[0])} may be masks, or photos",
            [{"exclude": masks}, {"labels": "exact"}],
        )
    if written.numbering is not None and data.labels != "exact" and not known:
        labels.check_task(written)
    changes = labels.tidied(written, data.labels, known)
    index = with_classes(written, changes).noted(*labels.spelling_note(changes))
    if not len(index):
        raise UserError(f"the {split} split of {index.root} has no labelled images")
    names: dict[str, str] = {}
    if numbering.is_numbered(index):
        own = numbering.own_names(scanner.trees, spec, index, data.names, split == "train")
        names, source = numbering.named(
            index, own, lambda: None if split == "train" else _training_names(scanner, description)
        )
        index = index.noted(f"integer labels are named by {source}") if names else index
    spelt = spelt_as([names.get(label, label) for label in index.classes], list(known))
    names = dict(zip(index.classes, spelt, strict=True))
    classes = {label: names.get(changes.get(label, label), "") for label in written.classes}
    changed = {label: name for label, name in classes.items() if name != label}
    return with_classes(index, names), changed


def _training_names(scanner: Scanner, description: Description) -> numbering.Names | None:
    if "train" not in description:
        return None
    index = scanner.read(description, "train")[0]
    index = with_classes(index, labels.tidied(index, "tidy", ()))
    if numbering.is_numbered(index):
        spec, file = description["train"], scanner.data.names
        return numbering.own_names(scanner.trees, spec, index, file, whole=True)
    if len(index.classes) == 1000 and not scanner.data.names:
        return numbering.Names(dict(enumerate(index.classes)), "the 1000 sorted training classes")
    return None


def _open_pack(root: Path, data: DataConfig, wanted: Collection[str]) -> Dataset:
    for key in (*SPLITS, "image_column", "label_column", "exclude"):
        if getattr(data, key):
            raise UserError(
                f"{root} is a pack, with its own splits",
                f"give it as data.root, without data.{key}",
            )
    found = {split: index for split in SPLITS if (index := pack_format.read(root, split))}
    splits = {split: index for split, index in found.items() if split in wanted}
    return Dataset(root, splits, tuple(found))


def describe(dataset: Dataset) -> list[str]:
    """The lines with which a command opens."""
    lines = []
    for split, index in dataset.splits.items():
        name = "found" if dataset.unsplit else split
        lines.append(f"{name}: {len(index):,} images in {index.root} ({index.layout})")
    if "test" in dataset.available and "test" not in dataset.splits:
        lines.append("test: this split chooses no checkpoint; `trainer eval split=test` scores it")
    lines += dataset.notes
    lines += [f"unused: {item}" for item in dataset.unused[:UNUSED_SHOWN]]
    if (more := len(dataset.unused) - UNUSED_SHOWN) > 0:
        lines.append(f"unused: {more:,} more, which `trainer inspect json=true` lists")
    return lines


def announce(dataset: Dataset) -> None:
    for line in describe(dataset):
        say(line)


def data_folders(data: DataConfig) -> list[Path]:
    """Every place that holds the data set, and so must never be written to."""
    given = list(given_paths(data).values())
    places = [find_root(data), *given]
    # The images of a label file may be anywhere near it.
    if any(path.is_file() for path in given):
        with suppress(Question):  # It is asked when the data is read.
            specs = Scanner(_searched_root(data), data).guess(False).description.values()
            places += [Path(spec.root, path) for spec in specs for path in spec.paths]
    return list(dict.fromkeys(places))


def find_root(data: DataConfig) -> Path:
    """A folder or a zip archive. Without data.root, the first split that is given."""
    root = _searched_root(data) or next(iter(given_paths(data).values()), None)
    if root is None:
        raise UserError(
            "data.root is not set", "pass data.root=DIR, or data=demo to try things out"
        )
    return root


def _searched_root(data: DataConfig) -> Path | None:
    if data.name == "imagenette":
        return imagenette.downloaded(Path(data.root) if data.root else cache_folder("imagenette"))
    if data.name == "demo":
        if data.root:
            raise UserError("data=demo draws its own images", "remove it or data.root")
        return demo.drawn()
    if not data.root:
        return None
    root = Path(data.root)
    if root.is_dir() or enclosing_zip(root):
        return root
    if not root.exists():
        raise UserError(f"data.root={root} does not exist")
    raise UserError(
        f"data.root={root} is not a folder or a zip archive",
        "unpack another archive, and give a label file or a shard as data.train",
    )
