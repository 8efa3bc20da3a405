"""What the names of folders, files and columns say about them."""

import re
from collections.abc import Iterable
from unicodedata import normalize

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")
_SUFFIX = re.compile(r"\.(zip|tar|parquet|csv|tsv|txt|jsonl?|xlsx?|ods|mat)$", re.IGNORECASE)
_SPLIT = re.compile(
    r"(?:(?P<train>train|training|trainval)|(?P<val>val|valid|validation|validate)"
    r"|(?P<test>test|testing)|(?P<spare>dev|eval|evaluation))"
    r"(?:sets?|data|dataset|images?|imgs?|labels?|list)?"
)
_BATCH = re.compile(
    r"(.*[\W_])?(part|batch|session|day|week|run|shoot|take|trip|cam|camera|patient|subject|person"
    r"|video|vid|clip|seq|sequence|scan|slide|case|folder|sub|images)[\W_]*(\d+|[a-z])"
    r"|(19|20)\d\d([\W_].*|\d{4})?",
    re.IGNORECASE,
)


def _any_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CONTAINER = _any_of("images imgs img data dataset datasets jpeg jpegimages jpg")
_PLAIN = _CONTAINER | _any_of("list set split image label labels annotations all raw files")
_FILLERS = _PLAIN | _any_of("my new final photos pictures pics")
_DATA_SET = _any_of("data dataset datasets database db sets augmented preprocessed resized")
_LABELS = _any_of(
    "label labels imagelabels metadata annotation annotations classes truth groundtruth gt"
)
_MASKS = _any_of("mask masks trimap trimaps segmentation segmentations annotations gt truth")
_UNLABELLED = {"unlabeled": "unlabelled", "unlabelled": "unlabelled", "pred": "pred"}
# The short list. Among class folders, such a name raises a question.
_DOUBTFUL = _CONTAINER | _any_of(
    "doc docs documentation src scripts notebooks assets figs figures plots example examples "
    "sample samples results output outputs predictions eval evaluation unsorted venv node modules "
    "masks trimaps segmentations annotations"
)


def stem(name: str) -> str:
    """The last part of a path, without the suffix of an archive or a table."""
    return _SUFFIX.sub("", name.rpartition("/")[2])


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(normalize("NFKC", stem(name)))]


def _split_words(name: str) -> set[str | None]:
    return {match.lastgroup for word in words(name) if (match := _SPLIT.fullmatch(word))}


def split_of(name: str) -> str | None:
    """The split that a name such as `seg_train`, `TestSet` or `val2017.csv` stands for."""
    found = _split_words(name)
    if found == {"spare"}:
        return "val"
    found.discard("spare")
    if found == {"train", "val"}:
        return "train"
    return found.pop() if len(found) == 1 else None


def by_split(names: Iterable[str]) -> dict[str, list[str]]:
    """Group names by split. `dev` and `eval` are the validation split, or beside one the test."""
    groups: dict[str, list[str]] = {}
    spare = []
    for name in names:
        if _split_words(name) == {"spare"}:
            spare.append(name)
        elif split := split_of(name):
            groups.setdefault(split, []).append(name)
    if spare:
        groups.setdefault("test" if "val" in groups else "val", spare)
    return groups


def are_splits(names: list[str]) -> bool:
    """Whether the names are all split words, for more than one split."""
    return len(by_split(names)) > 1 and all(map(split_of, names))


def qualifiers(name: str) -> list[str]:
    """The words of a name other than its split word."""
    return [word for word in words(name) if not _SPLIT.fullmatch(word)]


def names_split(name: str) -> bool:
    """True of `train.csv` and `train_labels.csv`, but not of `train_boxes.csv`."""
    return split_of(name) is not None and _PLAIN.issuperset(qualifiers(name))


def joins_splits(name: str) -> bool:
    return "trainval" in words(name) or _split_words(name) == {"train", "val"}


def subject(name: str) -> tuple[str, ...]:
    """What a name is about: `cars` in `cars_train_images`, and nothing in `test2017`."""
    return tuple(word for word in qualifiers(name) if word not in _FILLERS and not word.isdecimal())


def unlabelled_split(name: str) -> str | None:
    """The split that a flat folder's name stands for. `valid` and `Dev` may well be classes."""
    if subject(name):
        return _UNLABELLED.get(" ".join(subject(name)))
    is_plain = {"valid", "dev", "eval", "evaluation"}.isdisjoint(words(name))
    return split_of(name) if is_plain and split_of(name) != "train" else None


def _consists_of(name: str, known: frozenset[str]) -> bool:
    letters = [word for word in words(name) if not word.isdecimal() and word != "v"]
    return bool(letters) and known.issuperset(letters)


def is_container(name: str) -> bool:
    """A name such as `images` or `Dataset_v2`, which says nothing of a class."""
    return _consists_of(name, _CONTAINER)


def is_doubtful(name: str) -> bool:
    return _consists_of(name, _DOUBTFUL)


def is_batch(name: str) -> bool:
    """A name such as `batch_3` or `2021-06-01`, which groups photos by when they were taken."""
    return bool(_BATCH.fullmatch(stem(name)))


def says_data_set(name: str) -> bool:
    return not _DATA_SET.isdisjoint(words(name))


def says_masks(name: str) -> bool:
    return not _MASKS.isdisjoint(words(name))


def says_labels(name: str) -> bool:
    return not _LABELS.isdisjoint(words(name))
