"""Images that are told by their suffixes, in milliseconds for a million names."""

import numpy as np
from numpy.typing import NDArray

from trainer.data.index import Index

_LOWER_CASE_BIT = 0x20


def named_with(index: Index, suffixes: tuple[str, ...]) -> NDArray[np.bool_]:
    """Whether each name has the last four letters of one of `suffixes`, in any case."""
    ends = index.table["name_at"] + index.table["name_size"]
    tail = [index.text.take(ends - back, mode="clip") | _LOWER_CASE_BIT for back in (4, 3, 2, 1)]
    return np.isin(np.stack(tail, 1).view("S4")[:, 0], [end[-4:].encode() for end in suffixes])
