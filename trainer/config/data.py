"""The `data.*` settings."""

from dataclasses import dataclass
from typing import Any

from trainer.config.setting import (
    AT_LEAST_0,
    BELOW_1,
    BETWEEN_0_AND_1,
    IMAGE_SIDE,
    Affects,
    setting,
)

# The settings that find the images and their labels.
LOCATING = (
    *("root", "train", "val", "test", "exclude"),
    *("image_column", "label_column", "names", "labels"),
)


def _locating(description: str, **details: Any) -> Any:
    """A resumed run compares the images themselves, and not the settings that find them."""
    return setting(description, None, affects=Affects.NOTHING, **details)


@dataclass(frozen=True, kw_only=True)
class LoadingConfig:
    crop: int | None = setting(
        "The input size in pixels. auto is the model's or the checkpoint's own.",
        None,
        auto=True,
        allowed=IMAGE_SIDE,
    )
    workers: int | None = setting(
        "The number of decoding processes. By default there is one for each core.",
        None,
        allowed=AT_LEAST_0,
        affects=Affects.NOTHING,
    )
    names: str | None = _locating(
        "A file of class names for integer labels, or for weights that name no classes.",
        is_path=True,
    )


@dataclass(frozen=True, kw_only=True)
class DataConfig(LoadingConfig):
    name: str = setting(
        "Which data set, as `data=` sets it.",
        "root",
        choices=("root", "demo", "imagenette"),
        affects=Affects.NOTHING,
    )
    root: str | None = _locating(
        "The data set's folder or zip archive, in any supported layout.", is_path=True
    )
    train: str | None = _locating(
        "The training split's folder or label file, when it should not be looked for.", is_path=True
    )
    val: str | None = _locating("Likewise for the validation split.", is_path=True)
    test: str | None = _locating("Likewise for the test split.", is_path=True)
    image_column: str | None = _locating(
        "The image column of a label file or of shards, by name or by number from 1."
    )
    label_column: str | None = _locating(
        "Likewise the label column. With a folder as data.train, the level of its class folders."
    )
    exclude: list[str] | None = _locating(
        "Folders, files or glob patterns under the root to leave out, or a CSV file outside it "
        "whose path column lists images; or [a,b].",
        is_path=True,
    )
    unlabelled: str | None = _locating(
        "A folder of photos for teacher= to label, which then join the training set.", is_path=True
    )
    labels: str = setting(
        "auto tidies a stray spelling or NA, and asks about others. exact makes each spelling a "
        "class. tidy merges spellings and drops NA.",
        "auto",
        choices=("auto", "exact", "tidy"),
        affects=Affects.NOTHING,
    )
    group: str = setting(
        "What must stay on one side of a split: auto, none, folder, or a column's name.", "auto"
    )
    alpha: str = setting(
        "What transparency is laid over, or ignore to drop it. auto is white, and asks if that "
        "loses the pictures.",
        "auto",
        choices=("auto", "white", "black", "ignore"),
    )
    holdout: float = setting(
        "The share of each class that is held out when there is no validation split.",
        0.1,
        allowed=BETWEEN_0_AND_1,
    )
    max_unreadable: float = setting(
        "The share of unreadable files past which the command stops.",
        0.05,
        allowed=BELOW_1,
        affects=Affects.NOTHING,
    )
    scan: bool = setting(
        "Decode every file before training starts.", False, affects=Affects.NOTHING
    )
    decode: str = setting(
        "Where training images are decoded. auto takes the GPU for a pack that suits it.",
        "auto",
        choices=("auto", "cpu", "gpu"),
        affects=Affects.COMPUTATION,
    )
