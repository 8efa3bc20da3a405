"""`data.unlabelled`: photos that a teacher labels once, and that then join the training set."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
import xxhash
from torch import Tensor

from trainer.data import contents, duplicates
from trainer.data.codecs.decode import Decoding
from trainer.data.index import Index
from trainer.data.splits import Splits
from trainer.system.console import say
from trainer.system.errors import UserError

# Each rank holds a 2-byte value for every image and class.
MOST_SOFT_LABELS = 2_000_000_000

# A teacher's logits for the student's classes. An unreadable image has NaN.
Labeller = Callable[[Index], Tensor]


def new_photos(photos: Index, splits: Splits, decoding: Decoding) -> Index:
    """Those that are neither training images already, nor duplicates of scored ones."""
    if (len(photos) + len(splits.train)) * len(splits.train.classes) > MOST_SOFT_LABELS:
        raise UserError(
            f"the images times the classes exceed {MOST_SOFT_LABELS:,} soft labels",
            "put fewer photos in data.unlabelled",
        )
    photos = contents.with_hashes(photos)
    hashes = contents.known(photos)
    is_scored = np.zeros(len(photos), bool)
    for scored in map(contents.with_hashes, filter(None, [splits.val, splits.left_out])):
        is_scored |= contents.among(hashes, contents.known(scored))
        is_scored[duplicates.similar_pairs(photos, scored, decoding)["row"]] = True
    is_repeated = contents.among(hashes, contents.contents_of(splits.train)) | contents.repeats(
        hashes
    )
    is_new = ~(is_scored | is_repeated)
    if not is_new.any():
        raise UserError(
            f"every photo in data.unlabelled={photos.root} is already in the data set",
            "if that folder was taken for a class, name it in data.exclude too",
        )
    say(
        f"unlabelled: {is_new.sum():,} photos join the training set; left out are "
        f"{is_scored.sum():,} that duplicate validation images and "
        f"{(is_repeated & ~is_scored).sum():,} copies"
    )
    return photos.select(is_new)


def soft_labels(labellers: Sequence[Labeller], index: Index, temperature: float) -> Tensor:
    each = ((labeller(index) / temperature).softmax(1) for labeller in labellers)
    return (sum(each, torch.zeros(())) / len(labellers)).half()


def joined(splits: Splits, photos: Index, probabilities: Tensor) -> tuple[Splits, Tensor]:
    """The splits with the photos, each under its likeliest class, and `Plan.soft_labels`.

    `probabilities` has a row for each training image, and then one for each photo.
    """
    labelled = len(splits.train)
    is_read = probabilities[labelled:, 0].isfinite()
    photos, theirs = photos.select(is_read.numpy()), probabilities[labelled:][is_read]
    train = splits.train.joined(photos, theirs.argmax(1).numpy())
    hashes = contents.known(photos)
    record = replace(
        splits.data_record,
        trained=contents.union(splits.data_record.trained, hashes),
        unlabelled=xxhash.xxh3_128_hexdigest(hashes.tobytes()),
    )
    table = torch.cat([probabilities[:labelled].nan_to_num(), theirs])
    is_unlabelled = torch.arange(len(train))[:, None] >= labelled
    return replace(splits, train=train, data_record=record), torch.cat([table, is_unlabelled], 1)
